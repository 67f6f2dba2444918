package stowagestore_test

// The adapter and upstream's etcd3 store, side by side on one etcd.

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/feature"
	featuretesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/utils/ptr"

	"stowage.dev/go/internal/servers"
	"stowage.dev/go/stowagestore"
)

type sideBySide struct {
	client            *stowagestore.Client
	adapter, upstream storage.Interface
	etcd              *clientv3.Client
}

func newSideBySide(t *testing.T) sideBySide {
	url := servers.Etcd(t)
	client := dial(t, servers.StartStowage(t, "--etcd-servers", url))
	return sideBySide{client, newStore(t, client, podsResource()), upstreamStore(t, url), servers.EtcdClient(t, url)}
}

func TestEitherStoreReadsAndWatchesWhatTheOtherWrites(t *testing.T) {
	t.Parallel()
	ctx, both := t.Context(), newSideBySide(t)
	storedText := func() string {
		response, err := both.etcd.Get(ctx, etcdPrefix+"/pods/ns/a")
		require.NoError(t, err)
		require.Len(t, response.Kvs, 1)
		return string(response.Kvs[0].Value)
	}
	var texts [2][]string
	for i, pair := range [][2]storage.Interface{{both.upstream, both.adapter}, {both.adapter, both.upstream}} {
		writer, reader := pair[0], pair[1]
		events := watchFromNow(t, reader, allPods)
		input := pod("a", "red")
		input.Annotations = map[string]string{"text": "<é & \u2028 \"😀\">"}
		input.Spec.ActiveDeadlineSeconds = ptr.To[int64](1<<53 + 1)
		var written, read example.Pod
		require.NoError(t, writer.Create(ctx, "/pods/ns/a", input, &written, 0))
		expectEvent(t, events, watch.Added, &written)
		texts[i] = append(texts[i], storedText())

		require.NoError(t, writer.GuaranteedUpdate(ctx, "/pods/ns/a", &written, false, nil, paint("blue"), nil))
		expectEvent(t, events, watch.Modified, &written)
		texts[i] = append(texts[i], storedText())

		require.NoError(t, reader.GuaranteedUpdate(ctx, "/pods/ns/a", &read, false, nil, paint("blue"), nil))
		require.Equal(t, written, read, "an update that changes nothing must not write")

		require.NoError(t, writer.Delete(ctx, "/pods/ns/a", &written, nil, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{}))
		expectEvent(t, events, watch.Deleted, &written)
	}
	require.Equal(t, texts[0], texts[1])
}

func TestFilteredPagesAndTheirTokensAreUpstreams(t *testing.T) {
	t.Parallel()
	ctx, both := t.Context(), newSideBySide(t)
	// Otherwise stowage adopts the pods at some time, and that write would fall between two lists.
	create(t, both.adapter, pod("first", "b"))
	for i, colour := range "rbbrbrrbbbbbbbbrbrbb" {
		create(t, both.upstream, pod(fmt.Sprintf("p%02d", i), string(colour)))
	}
	for _, inStowage := range []bool{false, true} {
		both.client.SelectLabelsInStowage = inStowage
		for _, selector := range []string{"", "colour=r", "colour!=r", "colour=none"} {
			for limit := range int64(5) {
				opts := selecting(t, selector)
				opts.Predicate.Limit = limit
				for more := true; more; more = opts.Predicate.Continue != "" {
					var want, got example.PodList
					require.NoError(t, both.upstream.GetList(ctx, "/pods", opts, &want))
					require.NoError(t, both.adapter.GetList(ctx, "/pods", opts, &got))
					require.Equal(t, want, got, "selector %q, limit %d, in stowage %v", selector, limit, inStowage)
					opts.Predicate.Continue = got.Continue
				}
			}
		}
		nothing := selecting(t, "")
		nothing.Predicate.Label = labels.Nothing()
		var got example.PodList
		require.NoError(t, both.adapter.GetList(ctx, "/pods", nothing, &got))
		require.Empty(t, got.Items)
	}
}

func TestAnUpdateWithATTLWritesOnlyIfItChangesSomething(t *testing.T) {
	t.Parallel()
	ctx, both := t.Context(), newSideBySide(t)
	created := create(t, both.adapter, pod("a", "red"))
	for _, step := range []struct {
		colour string
		writes bool
	}{{"red", false}, {"blue", true}} {
		var updated example.Pod
		update := func(object runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
			object, _, err := paint(step.colour)(object, meta)
			return object, ptr.To[uint64](600), err
		}
		require.NoError(t, both.adapter.GuaranteedUpdate(ctx, "/pods/ns/a", &updated, false, nil, update, nil))
		require.Equal(t, step.colour, updated.Labels["colour"])
		require.Equal(t, step.writes, updated.ResourceVersion != created.ResourceVersion)
		stored, err := both.etcd.Get(ctx, etcdPrefix+"/pods/ns/a")
		require.NoError(t, err)
		require.Equal(t, step.writes, stored.Kvs[0].Lease != 0)
	}
}

// Not parallel: a feature gate is global.
func TestGarbageInEtcdIsCorruptAndCanBeDeletedUnread(t *testing.T) {
	featuretesting.SetFeatureGateDuringTest(t, feature.DefaultFeatureGate, features.AllowUnsafeMalformedObjectDeletion, true)
	ctx, both := t.Context(), newSideBySide(t)
	for _, garbage := range []string{"not JSON", `{"apiVersion":"example.apiserver.k8s.io/v1","kind":"Pod","spec":7}`} {
		_, err := both.etcd.Put(ctx, etcdPrefix+"/pods/ns/bad", garbage)
		require.NoError(t, err)
		remove := func(opts storage.DeleteOptions) error {
			return both.adapter.Delete(ctx, "/pods/ns/bad", newPod(), nil, storage.ValidateAllObjectFunc, nil, opts)
		}
		for _, err := range []error{
			both.adapter.Get(ctx, "/pods/ns/bad", storage.GetOptions{}, newPod()),
			both.adapter.GetList(ctx, "/pods", allPods, newPodList()),
			remove(storage.DeleteOptions{}),
		} {
			require.True(t, storage.IsCorruptObject(err), "%s: %v", garbage, err)
		}
		require.NoError(t, remove(storage.DeleteOptions{IgnoreStoreReadError: true}))
		require.True(t, storage.IsNotFound(remove(storage.DeleteOptions{})))
	}
}
