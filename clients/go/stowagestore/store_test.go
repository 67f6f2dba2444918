package stowagestore_test

// What upstream's suite does not ask: refusals, restarts, sizes and transports.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage"
	storagetesting "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/client-go/util/cert"

	"stowage.dev/go/internal/servers"
	"stowage.dev/go/stowagestore"
	"stowage.dev/go/stowagev1"
)

func TestWhatStowageCannotHonourIsRefused(t *testing.T) {
	t.Parallel()
	client := dial(t, servers.StartStowage(t))
	decorate := func(resource stowagestore.Resource, keyFormat string) error {
		getter := client.RESTOptionsGetter(generic.RESTOptions{StorageConfig: resource.Config})
		restOptions, err := getter.GetRESTOptions(pods, newPod())
		require.NoError(t, err)
		key := func(object runtime.Object) (string, error) {
			return fmt.Sprintf(keyFormat, object.(*example.Pod).Name), nil
		}
		_, _, err = restOptions.Decorator(restOptions.StorageConfig, "/pods", key, newPod, newPodList, nil, nil, nil)
		return err
	}

	resource := podsResource()
	resource.Config.Transformer = storagetesting.NewPrefixTransformer([]byte("secret"), false)
	require.ErrorContains(t, decorate(resource, "/pods/%s"), "value transformer")
	resource.Config.Transformer = identity.NewEncryptCheckTransformer()
	require.ErrorContains(t, decorate(resource, "/pods/a/b/%s"), "KeyFunc")
	require.NoError(t, decorate(resource, "/pods/%s"))

	encoder := protobuf.NewSerializer(newScheme(), newScheme())
	resource.Config.Codec = runtime.NewCodec(codecs.EncoderForVersion(encoder, examplev1.SchemeGroupVersion), jsonCodec)
	require.ErrorContains(t, decorate(resource, "/pods/%s"), "does not write JSON")

	encrypting := &options.EtcdOptions{EncryptionProviderConfigFilepath: "keys.yaml"}
	require.ErrorContains(t, client.ApplyTo(encrypting, &server.Config{}), "--encryption-provider-config")
}

func TestAKeyCannotLeaveItsResource(t *testing.T) {
	t.Parallel()
	store := newStore(t, dial(t, servers.StartStowage(t)), podsResource())
	for _, key := range []string{"", "/", "/pods", "/pods/a", "/podsx/a/b", "/other/a/b", "/pods/../b", "/pods//b", "/pods/a/b/c", "/pods/a/b/"} {
		require.ErrorContains(t, store.Create(t.Context(), key, pod("b", "red"), nil, 0), "invalid key", key)
	}
}

func TestAWatchOutlivesARestart(t *testing.T) {
	t.Parallel()
	stowage := servers.StartStowage(t)
	store := newStore(t, dial(t, stowage), podsResource())
	events := watchFromNow(t, store, allPods)
	for i, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		expectEvent(t, events, watch.Added, create(t, store, pod(fmt.Sprint("before", i), "red")))
		stowage.Restart(t, signal)
		expectEvent(t, events, watch.Added, create(t, store, pod(fmt.Sprint("after", i), "red")))
	}
	require.NoError(t, store.ReadinessCheck())
	store.Close()
	_, open := <-events.ResultChan()
	require.False(t, open)
}

func TestAnObjectEntersAndLeavesASelectorWhereverThatIsApplied(t *testing.T) {
	t.Parallel()
	for _, inStowage := range []bool{false, true} {
		client := dial(t, servers.StartStowage(t))
		client.SelectLabelsInStowage = inStowage
		store := newStore(t, client, podsResource())
		events := watchFromNow(t, store, selecting(t, "colour in (red,pink)"))
		create(t, store, pod("a", "blue"))
		repaint := func(colour string) *example.Pod {
			painted := &example.Pod{}
			require.NoError(t, store.GuaranteedUpdate(t.Context(), "/pods/ns/a", painted, false, nil, paint(colour), nil))
			return painted
		}
		expectEvent(t, events, watch.Added, repaint("red"))
		last := repaint("pink")
		expectEvent(t, events, watch.Modified, last)
		last.ResourceVersion = repaint("blue").ResourceVersion
		expectEvent(t, events, watch.Deleted, last)
	}
}

func TestProgressComesOnRequest(t *testing.T) {
	t.Parallel()
	store := newStore(t, dial(t, servers.StartStowage(t)), podsResource())
	opts := selecting(t, "colour=red")
	opts.ProgressNotify = true
	events := watchFromNow(t, store, opts)
	unseen := create(t, store, pod("a", "blue"))
	require.NoError(t, store.RequestWatchProgress(t.Context()))
	expectEvent(t, events, watch.Bookmark, &example.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: unseen.ResourceVersion}})
}

func TestAListMayOutgrowOneMessage(t *testing.T) {
	t.Parallel()
	store := newStore(t, dial(t, servers.StartStowage(t)), podsResource())
	for i := range 7 {
		large := pod(fmt.Sprint(i), "red")
		large.Annotations = map[string]string{"filler": strings.Repeat("x", 1<<20)}
		create(t, store, large)
	}
	for limit, want := range map[int64]int{0: 7, 6: 6, 500: 7} {
		var list example.PodList
		opts := allPods
		opts.Predicate.Limit = limit
		require.NoError(t, store.GetList(t.Context(), "/pods", opts, &list))
		require.Equal(t, want, len(list.Items))
		require.Equal(t, want < 7, list.Continue != "")
	}
}

// beforeEachList gives a store that calls hook before it sends a List.
func beforeEachList(t *testing.T, stowage *servers.Stowage, hook func(*stowagev1.ListRequest)) *stowagestore.Store {
	intercept := func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if request, ok := in.(*stowagev1.ListRequest); ok {
			hook(request)
		}
		return invoke(ctx, method, in, out, conn, opts...)
	}
	client, err := stowagestore.Dial(stowage.Target, grpc.WithUnaryInterceptor(intercept))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return newStore(t, client, podsResource())
}

// pagedNames follows every token, also that of an Expired error.
func pagedNames(t *testing.T, store storage.Interface, opts storage.ListOptions) (names []string) {
	for {
		var list example.PodList
		err := store.GetList(t.Context(), "/pods", opts, &list)
		if apierrors.IsResourceExpired(err) {
			opts.Predicate.Continue = err.(apierrors.APIStatus).Status().Continue
			require.NotEmpty(t, opts.Predicate.Continue)
			continue
		}
		require.NoError(t, err)
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		if opts.Predicate.Continue = list.Continue; list.Continue == "" {
			return names
		}
	}
}

func TestAFullListBufferRepeatsNoItem(t *testing.T) {
	t.Parallel()
	limits := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(limits, []byte(`apiVersion: server.stowage.dev/v1
kind: ServerConfiguration
limits: {unpagedListBytes: 2Mi, listBufferBytes: 2Mi}
`), 0o600))
	stowage := servers.StartStowage(t, "-c", limits)
	store := beforeEachList(t, stowage, func(request *stowagev1.ListRequest) {
		if request.View != stowagev1.View_VIEW_METADATA {
			return
		}
		// Just as the store asks where its page ends, an answer that nobody reads fills the buffer.
		unread, err := stowage.Dial(t).NewStream(t.Context(), &grpc.StreamDesc{}, stowagev1.Storage_List_FullMethodName)
		require.NoError(t, err)
		require.NoError(t, unread.SendMsg(&stowagev1.ListRequest{Resource: request.Resource, Limit: 100}))
		_, err = unread.Header()
		require.NoError(t, err)
	})
	for i := range 12 {
		large := pod(string(rune('a'+i)), []string{"blue", "red", "red"}[i/4])
		large.Annotations = map[string]string{"filler": strings.Repeat("x", 200<<10)}
		create(t, store, large)
	}
	opts := selecting(t, "colour=red")
	opts.Predicate.Limit = 4
	require.Equal(t, strings.Split("efghijkl", ""), pagedNames(t, store, opts))
}

func TestAnExpiryAmidAPageSkipsNoItem(t *testing.T) {
	t.Parallel()
	// The second List fills the page, and the third asks where that ends.
	for _, expiring := range []int{2, 3} {
		stowage := servers.StartStowage(t, "--watch-cache=false")
		var store *stowagestore.Store
		lists := 0
		store = beforeEachList(t, stowage, func(request *stowagev1.ListRequest) {
			if lists++; lists == expiring {
				compact := &stowagev1.CompactRequest{Resource: request.Resource, ResourceVersion: create(t, store, pod("z", "blue")).ResourceVersion}
				_, err := stowagev1.NewAdminClient(stowage.Dial(t)).Compact(t.Context(), compact)
				require.NoError(t, err)
			}
		})
		for i, colour := range []string{"red", "blue", "red", "red"} {
			create(t, store, pod(fmt.Sprint(i), colour))
		}
		opts := selecting(t, "colour=red")
		opts.Predicate.Limit = 2
		require.Equal(t, []string{"0", "2", "3"}, pagedNames(t, store, opts))
	}
}

func TestAStoreWaitsForTheBackendOfStowage(t *testing.T) {
	t.Parallel()
	refusals := 2
	refuse := func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if refusals--; refusals >= 0 {
			return status.Error(codes.Unavailable, "the stored CRDs have not loaded")
		}
		return invoke(ctx, method, in, out, conn, opts...)
	}
	client, err := stowagestore.Dial(servers.StartStowage(t).Target, grpc.WithUnaryInterceptor(refuse))
	require.NoError(t, err)
	defer client.Close()
	newStore(t, client, podsResource())

	refusals = 1
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = client.NewStore(ctx, podsResource())
	require.ErrorContains(t, err, "have not loaded")
}

func TestObjectsOfAnotherVersionPassThrough(t *testing.T) {
	t.Parallel()
	client := dial(t, servers.StartStowage(t))
	var store storage.Interface
	// Each round is a release of the server with a new storage version, and the old one still runs.
	for _, version := range []string{"v1", "v2"} {
		resource := podsResource()
		resource.Config.Codec = unstructured.UnstructuredJSONScheme
		resource.New = func() runtime.Object {
			return &unstructured.Unstructured{Object: map[string]any{"apiVersion": pods.Group + "/" + version, "kind": "Pod"}}
		}
		store = newStore(t, client, resource)
		require.NoError(t, store.Create(t.Context(), "/pods/ns/"+version, resource.New(), nil, 0))
	}
	old := &unstructured.Unstructured{}
	require.NoError(t, store.GuaranteedUpdate(t.Context(), "/pods/ns/v1", old, false, nil, storage.SimpleUpdate(
		func(object runtime.Object) (runtime.Object, error) {
			object.(*unstructured.Unstructured).SetName("v1")
			return object, nil
		}), nil))
	var list unstructured.UnstructuredList
	require.NoError(t, store.GetList(t.Context(), "/pods", allPods, &list))
	require.Len(t, list.Items, 2)
	require.Equal(t, *old, list.Items[0])
	require.Equal(t, pods.Group+"/v1", old.GetAPIVersion())
}

func TestAWriteWhoseOutcomeIsUnknownIsNotRepeated(t *testing.T) {
	t.Parallel()
	unknown, err := status.New(codes.DeadlineExceeded, "etcd timed out").WithDetails(&stowagev1.ApiStatus{Reason: "Timeout", OutcomeUnknown: true})
	require.NoError(t, err)
	stowage := servers.StartStowage(t)
	for i, failure := range []error{unknown.Err(), status.Error(codes.Unavailable, "connection reset")} {
		writes := 0
		loseAnswer := func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if err := invoke(ctx, method, in, out, conn, opts...); err != nil || method != stowagev1.Storage_GuaranteedUpdate_FullMethodName {
				return err
			}
			writes++
			return failure
		}
		client, err := stowagestore.Dial(stowage.Target, grpc.WithUnaryInterceptor(loseAnswer))
		require.NoError(t, err)
		defer client.Close()
		store := newStore(t, client, podsResource())
		created := create(t, store, pod(fmt.Sprint(i), "red"))

		err = store.GuaranteedUpdate(t.Context(), "/pods/ns/"+created.Name, newPod(), false, nil, paint("blue"), created)
		require.True(t, apierrors.IsTimeout(err), err)
		_, invitesRetry := apierrors.SuggestsClientDelay(err)
		require.False(t, invitesRetry)
		require.Equal(t, 1, writes)
	}
}

func TestADenialOfTheServerIsNotTheEndUsers(t *testing.T) {
	t.Parallel()
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(policy, fmt.Appendf(nil, `
apiVersion: server.stowage.dev/v1
kind: AuthorizationPolicy
metadata: {name: test}
rules:
  - {identities: ["uid:%[1]d"], verbs: [define, discover, register, stats], resources: ["*"], namespaces: ["*"]}
  - {identities: ["uid:%[1]d"], verbs: ["*"], resources: ["*"], namespaces: [other]}
`, os.Getuid()), 0o600))
	store := newStore(t, dial(t, servers.StartStowage(t, "-c", policy)), podsResource())
	ctx, all := t.Context(), storage.ListOptions{Recursive: true, Predicate: storage.Everything}
	events, err := store.Watch(ctx, "/pods/ns", all)
	require.NoError(t, err)
	for verb, err := range map[string]error{
		"create": store.Create(ctx, "/pods/ns/a", pod("a", "red"), newPod(), 0),
		"get":    store.Get(ctx, "/pods/ns/a", storage.GetOptions{}, newPod()),
		"list":   store.GetList(ctx, "/pods/ns", all, newPodList()),
		"update": store.GuaranteedUpdate(ctx, "/pods/ns/a", newPod(), false, nil, paint("blue"), nil),
		"delete": store.Delete(ctx, "/pods/ns/a", newPod(), nil, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{}),
		"watch":  apierrors.FromObject((<-events.ResultChan()).Object),
	} {
		require.True(t, apierrors.IsInternalError(err), "%s: %v", verb, err)
		require.ErrorContains(t, err, "denies this server", verb)
	}
}

func TestTLSComesFromADialOption(t *testing.T) {
	t.Parallel()
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	chainFile, keyFile := filepath.Join(t.TempDir(), "chain"), filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(chainFile, chain, 0o600))
	require.NoError(t, os.WriteFile(keyFile, key, 0o600))
	address := servers.FreeAddress(t)
	servers.StartStowage(t, "--listen", address, "--tls-cert-file", chainFile, "--tls-private-key-file", keyFile)

	trust, err := credentials.NewClientTLSFromFile(chainFile, "")
	require.NoError(t, err)
	client, err := stowagestore.Dial(address, grpc.WithTransportCredentials(trust))
	require.NoError(t, err)
	defer client.Close()
	require.NotEmpty(t, create(t, newStore(t, client, podsResource()), pod("a", "red")).ResourceVersion)
}
