package etcdapi

// Upstream's store and cacher, built from their public constructors, and the hooks that the suite asks of them.

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/apitesting"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/feature"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

const (
	valuePrefix = "test!"
	patience    = time.Minute
	poll        = 10 * time.Millisecond
)

var (
	pods      = schema.GroupResource{Resource: "pods"}
	versioner = storage.APIObjectVersioner{}
	codec     = func() runtime.Codec {
		scheme := runtime.NewScheme()
		metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
		utilruntime.Must(errors.Join(example.AddToScheme(scheme), examplev1.AddToScheme(scheme)))
		return apitesting.TestCodec(serializer.NewCodecFactory(scheme), examplev1.SchemeGroupVersion)
	}()
)

func init() {
	// Many tests provoke errors on purpose.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
}

func newPod() runtime.Object     { return &example.Pod{} }
func newPodList() runtime.Object { return &example.PodList{} }

// subject is the etcd3 store, or a cacher on top of it.
type subject struct {
	storage.Interface
	*site
	store       storage.Interface
	prefix      string
	cached      bool
	usual       *suite.PrefixTransformer
	transformer swappable
	gets        *suite.KVRecorder
	lists       *suite.KubernetesRecorder
}

func newSubject(t *testing.T, at *site, prefix string) *subject {
	client, err := kubernetes.New(clientv3.Config{Endpoints: []string{at.endpoint}, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	s := &subject{site: at, prefix: prefix, usual: suite.NewPrefixTransformer([]byte(valuePrefix), false)}
	s.transformer.use(s.usual)
	s.gets, s.lists = suite.NewKVRecorder(client.KV), suite.NewKubernetesRecorder(client.Kubernetes)
	client.KV, client.Kubernetes = s.gets, s.lists

	compactor := etcd3.NewCompactor(at.etcd, 0, clock.RealClock{}, nil)
	t.Cleanup(compactor.Stop)
	// By default a lease is a minute longer than its TTL, which is more than the suite waits.
	leases := etcd3.NewDefaultLeaseManagerConfig()
	leases.ReuseDurationSeconds = 1
	store := etcd3.New(client, compactor, codec, newPod, newPodList, prefix, "/pods", pods,
		&s.transformer, leases, etcd3.NewDefaultDecoder(codec, versioner), versioner)
	t.Cleanup(store.Close)
	s.Interface, s.store = store, store

	supported := func() bool { return feature.DefaultFeatureSupportChecker.Supports(storage.RequestWatchProgress) }
	require.Eventually(t, supported, patience, poll, "Status must give a version whose progress Kubernetes trusts")
	return s
}

// startCacher puts a new, filled cache in front of the store.
func (s *subject) startCacher(t *testing.T, key func(string, runtime.Object) (string, error)) {
	node := func(object runtime.Object) string { return object.(*example.Pod).Spec.NodeName }
	cached, err := cacher.NewCacherFromConfig(cacher.Config{
		Storage: s.store, Versioner: versioner, GroupResource: pods, ResourcePrefix: "/pods", Codec: codec,
		NewFunc: newPod, NewListFunc: newPodList, GetAttrsFunc: podAttributes,
		KeyFunc:      func(object runtime.Object) (string, error) { return key("/pods", object) },
		IndexerFuncs: storage.IndexerFuncs{"spec.nodeName": node},
		Indexers: &cache.Indexers{
			storage.FieldIndex("spec.nodeName"):      func(pod any) ([]string, error) { return []string{node(pod.(runtime.Object))}, nil },
			storage.FieldIndex("metadata.namespace"): cache.MetaNamespaceIndexFunc,
		},
		EventsHistoryWindow: cacher.DefaultEventFreshDuration, Clock: impatientClock{},
	})
	require.NoError(t, err)
	t.Cleanup(cached.Stop)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, cached.Wait(ctx))
	delegator := cacher.NewCacheDelegator(cached, s.store)
	t.Cleanup(delegator.Stop)
	s.Interface, s.cached = delegator, true
}

func podAttributes(object runtime.Object) (labels.Set, fields.Set, error) {
	pod := object.(*example.Pod)
	return pod.Labels, fields.Set{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName}, nil
}

// impatientClock shortens the cacher's one long timer: the 15 seconds between its looks for a compaction.
type impatientClock struct{ clock.RealClock }

type impatientTimer struct{ clock.Timer }

func (c impatientClock) NewTimer(d time.Duration) clock.Timer {
	if d < 10*time.Second {
		return c.RealClock.NewTimer(d)
	}
	return impatientTimer{c.RealClock.NewTimer(10 * poll)}
}

func (t impatientTimer) Reset(time.Duration) bool { return t.Timer.Reset(10 * poll) }

// compact returns once the store has learnt of the compaction, by its watch of compact_rev_key.
func (s *subject) compact(ctx context.Context, t *testing.T, version string) {
	s.site.compact(ctx, t, version)
	require.Eventually(t, func() bool { return strconv.FormatInt(s.CompactRevision(), 10) == version }, patience, poll)
}

// compactEvents also drops a cache's events, which only a new cache does.
func (s *subject) compactEvents(ctx context.Context, t *testing.T, version string) {
	s.compact(ctx, t, version)
	if s.cached {
		s.startCacher(t, storage.NamespaceKeyFunc)
	}
}

// checkStored finds the caller's bytes under the caller's key.
func (s *subject) checkStored(ctx context.Context, t *testing.T, key string) {
	stored, err := s.etcd.Get(ctx, s.prefix+key)
	require.NoError(t, err)
	require.Len(t, stored.Kvs, 1)
	text, found := strings.CutPrefix(string(stored.Kvs[0].Value), valuePrefix)
	require.True(t, found, "stored: %q", text)
	var pod example.Pod
	require.NoError(t, runtime.DecodeInto(codec, []byte(text), &pod))
	require.Empty(t, pod.ResourceVersion)
	require.Empty(t, pod.SelfLink)
}

// checkCalls holds only if each page had the right keys, and rightly said whether there are more.
func (s *subject) checkCalls(t *testing.T, pageSize, objects uint64) {
	if s.cached {
		return // It answers from memory.
	}
	require.Equal(t, objects, s.usual.GetReadsAndReset(), "values decoded")
	// The store doubles its limit for each further page of one list.
	pages := uint64(1)
	for limit, read := pageSize, uint64(1); limit != 0 && read < objects; pages++ {
		limit *= 2
		read += limit
	}
	require.Equal(t, pages, s.gets.GetReadsAndReset(), "ranges read")
}

// keys is what a cacher would tell the store, whose estimate of sizes needs it.
func (s *subject) keys(ctx context.Context) (keys []string, err error) {
	found, err := s.etcd.Get(ctx, s.prefix+"/pods/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	for _, entry := range found.Kvs {
		keys = append(keys, string(entry.Key))
	}
	return keys, nil
}

func (s *subject) UpdatePrefixTransformer(modify suite.PrefixTransformerModifier) func() {
	s.transformer.use(modify(suite.NewPrefixTransformer([]byte(valuePrefix), false)))
	return func() { s.transformer.use(s.usual) }
}

func (s *subject) CorruptTransformer() func() {
	s.transformer.use(etcd3.WithCorruptObjErrorHandlingTransformer(suite.NewPrefixTransformer([]byte("another!"), false)))
	return func() { s.transformer.use(s.usual) }
}

// swappable lets a test change the transformer of a store that is running.
type swappable struct {
	current atomic.Pointer[value.Transformer]
}

func (s *swappable) use(transformer value.Transformer) { s.current.Store(&transformer) }

func (s *swappable) TransformFromStorage(ctx context.Context, data []byte, about value.Context) ([]byte, bool, error) {
	return (*s.current.Load()).TransformFromStorage(ctx, data, about)
}

func (s *swappable) TransformToStorage(ctx context.Context, data []byte, about value.Context) ([]byte, error) {
	return (*s.current.Load()).TransformToStorage(ctx, data, about)
}
