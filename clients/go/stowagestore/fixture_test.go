package stowagestore_test

// What the tests share: a store of upstream's example pods, and upstream's own store to compare it with.

import (
	"context"
	"crypto/rand"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"

	"stowage.dev/go/internal/servers"
	"stowage.dev/go/stowagestore"
	"stowage.dev/go/stowagev1"
)

const etcdPrefix = "/registry/example"

var (
	codecs    = serializer.NewCodecFactory(newScheme())
	jsonCodec = codecs.LegacyCodec(examplev1.SchemeGroupVersion)
	pods      = schema.GroupResource{Group: example.GroupName, Resource: "pods"}
	allPods   = storage.ListOptions{Recursive: true, Predicate: storage.Everything}
)

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	utilruntime.Must(example.AddToScheme(scheme))
	utilruntime.Must(examplev1.AddToScheme(scheme))
	return scheme
}

func newPod() runtime.Object     { return &example.Pod{} }
func newPodList() runtime.Object { return &example.PodList{} }

func podsResource() stowagestore.Resource {
	return stowagestore.Resource{
		Config:         storagebackend.NewDefaultConfig(etcdPrefix, jsonCodec).ForResource(pods),
		ResourcePrefix: "/pods",
		Scope:          stowagev1.Scope_SCOPE_NAMESPACED,
		New:            newPod,
	}
}

func dial(t testing.TB, server *servers.Stowage) *stowagestore.Client {
	client, err := stowagestore.Dial(server.Target)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newStore(t testing.TB, client *stowagestore.Client, resource stowagestore.Resource) *stowagestore.Store {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	store, err := client.NewStore(ctx, resource)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

func etcdConfig(url string) *storagebackend.ConfigForResource {
	config := podsResource().Config
	config.Transport.ServerList = []string{url}
	config.CompactionInterval, config.DBMetricPollInterval = 0, 0
	return config
}

func upstreamStore(t testing.TB, url string) storage.Interface {
	store, destroy, err := factory.Create(*etcdConfig(url), newPod, newPodList, "/pods")
	require.NoError(t, err)
	t.Cleanup(destroy)
	return store
}

// otherResource returns a function that moves the cluster's revision on by one, without touching a pod.
func otherResource(t testing.TB, client *stowagestore.Client) func(context.Context, *testing.T) {
	resource := podsResource()
	resource.Config.GroupResource = schema.GroupResource{Group: "other.example.com", Resource: "others"}
	resource.ResourcePrefix = "/others"
	store := newStore(t, client, resource)
	// The first write takes two revisions more, to claim the resource's place.
	require.NoError(t, store.Create(t.Context(), "/others/ns/first", resource.New(), nil, 0))
	return func(ctx context.Context, t *testing.T) {
		require.NoError(t, store.Create(ctx, "/others/ns/"+rand.Text(), resource.New(), nil, 0))
	}
}

func pod(name, colour string) *example.Pod {
	return &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, Labels: map[string]string{"colour": colour}}}
}

func create(t testing.TB, store storage.Interface, input *example.Pod) *example.Pod {
	created := &example.Pod{}
	require.NoError(t, store.Create(t.Context(), "/pods/"+input.Namespace+"/"+input.Name, input, created, 0))
	return created
}

func paint(colour string) storage.UpdateFunc {
	return storage.SimpleUpdate(func(object runtime.Object) (runtime.Object, error) {
		object.(*example.Pod).Labels["colour"] = colour
		return object, nil
	})
}

func selecting(t testing.TB, selector string) storage.ListOptions {
	parsed, err := labels.Parse(selector)
	require.NoError(t, err)
	opts := allPods
	opts.Predicate.Label, opts.Predicate.GetAttrs = parsed, storage.DefaultNamespaceScopedAttr
	return opts
}

func watchFromNow(t *testing.T, store storage.Interface, opts storage.ListOptions) watch.Interface {
	version, err := store.GetCurrentResourceVersion(t.Context())
	require.NoError(t, err)
	opts.ResourceVersion = strconv.FormatUint(version, 10)
	events, err := store.Watch(t.Context(), "/pods", opts)
	require.NoError(t, err)
	t.Cleanup(events.Stop)
	return events
}

func expectEvent(t *testing.T, events watch.Interface, kind watch.EventType, object runtime.Object) {
	t.Helper()
	select {
	case event := <-events.ResultChan():
		require.Equal(t, watch.Event{Type: kind, Object: object}, event)
	case <-time.After(wait.ForeverTestTimeout):
		t.Fatalf("no %s event came", kind)
	}
}
