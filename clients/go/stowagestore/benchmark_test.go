package stowagestore_test

// Upstream's benchmarks on the adapter, the etcd3 store and the cacher. scripts/bench-go makes a table of them.

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/storage"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/client-go/tools/cache"

	"stowage.dev/go/internal/servers"
)

const namespaces, podsPerNamespace, nodes = 20, 100, 100

func BenchmarkUpstream(b *testing.B) {
	data := suite.PrepareBenchchmarkData(namespaces, podsPerNamespace, nodes)
	for _, contender := range []struct {
		name string
		open func(*testing.B, string) storage.Interface
	}{
		{"stowage", func(b *testing.B, url string) storage.Interface {
			return newStore(b, dial(b, servers.StartStowage(b, "--etcd-servers", url)), podsResource())
		}},
		{"etcd3", func(b *testing.B, url string) storage.Interface { return upstreamStore(b, url) }},
		{"cacher", upstreamCacher},
	} {
		b.Run(contender.name, func(b *testing.B) {
			ctx, store := context.Background(), contender.open(b, servers.Etcd(b))
			for _, match := range []metav1.ResourceVersionMatch{metav1.ResourceVersionMatchNotOlderThan, metav1.ResourceVersionMatchExact} {
				b.Run(fmt.Sprint("CreateList/RV=", match), func(b *testing.B) {
					suite.RunBenchmarkStoreListCreate(ctx, b, store, match)
				})
			}

			// The list benchmark counts on one revision for each pod, so it gets a new etcd.
			store = contender.open(b, servers.Etcd(b))
			fill(b, store, data.Pods)
			b.Run("List", func(b *testing.B) { suite.RunBenchmarkStoreList(ctx, b, store, data, true) })
			b.Run("Stats", func(b *testing.B) { suite.RunBenchmarkStoreStats(ctx, b, store) })
		})
	}
}

func podKey(object runtime.Object) (string, error) {
	return storage.NamespaceKeyFunc("/pods", object)
}

// fill lists before and after, so that a cache sees every write and has caught up.
func fill(b *testing.B, store storage.Interface, pods []*example.Pod) {
	require.NoError(b, store.GetList(b.Context(), "/pods", allPods, newPodList()))
	var writers errgroup.Group
	writers.SetLimit(8)
	for _, pod := range pods {
		key, err := podKey(pod)
		require.NoError(b, err)
		writers.Go(func() error { return store.Create(b.Context(), key, pod.DeepCopy(), newPod(), 0) })
	}
	require.NoError(b, writers.Wait())
	var list example.PodList
	require.NoError(b, store.GetList(b.Context(), "/pods", allPods, &list))
	require.Equal(b, len(pods), len(list.Items))
}

// upstreamCacher has an index of pods by node, as kube-apiserver's does.
func upstreamCacher(b *testing.B, url string) storage.Interface {
	attributes := func(object runtime.Object) (labels.Set, fields.Set, error) {
		pod := object.(*example.Pod)
		return pod.Labels, fields.Set{"metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName}, nil
	}
	indexers := cache.Indexers{storage.FieldIndex("spec.nodeName"): func(object any) ([]string, error) {
		return []string{object.(*example.Pod).Spec.NodeName}, nil
	}}
	store, destroy, err := registry.StorageWithCacher()(etcdConfig(url), "/pods", podKey, newPod, newPodList, attributes, nil, &indexers)
	require.NoError(b, err)
	b.Cleanup(destroy)
	require.Eventually(b, func() bool { return store.ReadinessCheck() == nil }, time.Minute, 20*time.Millisecond)
	return store
}
