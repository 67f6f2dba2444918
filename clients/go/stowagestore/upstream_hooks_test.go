package stowagestore_test

// The hooks that upstream's suite asks of a store, supplied from outside the adapter.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
	storagetesting "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"

	"stowage.dev/go/internal/servers"
	"stowage.dev/go/stowagestore"
	"stowage.dev/go/stowagev1"
)

// subject is the adapter as the suite sees it.
type subject struct {
	*stowagestore.Store
	client     *stowagestore.Client
	codec      *transformingCodec
	increaseRV storagetesting.IncreaseRVFunc
	// Empty on the embedded backend.
	etcd string
}

func newSubject(t *testing.T, backend string, flags ...string) *subject {
	s := &subject{codec: &transformingCodec{Codec: jsonCodec}}
	if backend == "etcd" {
		s.etcd = servers.Etcd(t)
		flags = append(flags, "--etcd-servers", s.etcd)
	}
	s.client = dial(t, servers.StartStowage(t, flags...))
	s.increaseRV = otherResource(t, s.client)
	resource := podsResource()
	// The suite keeps pods with and without a namespace in one store.
	resource.Scope, resource.Config.Codec = stowagev1.Scope_SCOPE_MIXED, s.codec
	s.Store = newStore(t, s.client, resource)
	return s
}

// registryKey mends the two kinds of key that the suite uses and no registry makes, and that the
// adapter refuses: "/pods//name", and one outside the resource, such as "/non-existing".
func registryKey(key string) string {
	if !strings.HasPrefix(strings.TrimPrefix(key, "/"), "pods") {
		return "/pods/outside" + key
	}
	return strings.Replace(key, "//", "/", 1)
}

func (s *subject) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	s.codec.echoes.Store(out, true)
	defer s.codec.echoes.Delete(out)
	return s.Store.Create(ctx, registryKey(key), object, out, ttl)
}

func (s *subject) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	return s.Store.Get(ctx, registryKey(key), opts, out)
}

func (s *subject) GetList(ctx context.Context, key string, opts storage.ListOptions, out runtime.Object) error {
	return s.Store.GetList(ctx, registryKey(key), opts, out)
}

func (s *subject) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	return s.Store.Watch(ctx, registryKey(key), opts)
}

func (s *subject) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, suggestion runtime.Object,
) error {
	return s.Store.GuaranteedUpdate(ctx, registryKey(key), out, ignoreNotFound, preconditions, update, suggestion)
}

func (s *subject) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, suggestion runtime.Object, opts storage.DeleteOptions,
) error {
	return s.Store.Delete(ctx, registryKey(key), out, preconditions, validate, suggestion, opts)
}

func (s *subject) compact(ctx context.Context, t *testing.T, version string) {
	request := &stowagev1.CompactRequest{Resource: pods.String(), ResourceVersion: version}
	_, err := stowagev1.NewAdminClient(s.client.Conn()).Compact(ctx, request)
	require.NoError(t, err)
	if s.etcd == "" {
		// The suite counts on the revision that a compactor's write to compact_rev_key takes in etcd.
		s.increaseRV(ctx, t)
	}
}

// checkStored looks at etcd's bytes where there is an etcd. An embedded file shows only through a read.
func (s *subject) checkStored(ctx context.Context, t *testing.T, key string) {
	var pod example.Pod
	if s.etcd == "" {
		require.NoError(t, s.Get(ctx, key, storage.GetOptions{}, &pod))
	} else {
		stored, err := servers.EtcdClient(t, s.etcd).Get(ctx, path.Join(etcdPrefix, key))
		require.NoError(t, err)
		require.Len(t, stored.Kvs, 1)
		require.NoError(t, runtime.DecodeInto(jsonCodec, stored.Kvs[0].Value, &pod))
		require.Empty(t, pod.ResourceVersion)
	}
	require.Empty(t, pod.SelfLink)
}

func (s *subject) UpdatePrefixTransformer(modify storagetesting.PrefixTransformerModifier) func() {
	return s.codec.use(modify(storagetesting.NewPrefixTransformer([]byte(usualPrefix), false)))
}

func (s *subject) CorruptTransformer() func() { return s.codec.use(corruptTransformer{}) }

type corruptTransformer struct{ value.Transformer }

func (corruptTransformer) TransformFromStorage(context.Context, []byte, value.Context) ([]byte, bool, error) {
	return nil, false, errors.New("corrupt")
}

const usualPrefix = "usual!"

// transformingCodec runs the suite's transformers inside the codec, since the adapter takes none.
// What a transformer would put before the JSON goes into a member of it. A transformer that calls
// values stale makes the codec write other bytes, as a new storage version does.
type transformingCodec struct {
	runtime.Codec
	transformer atomic.Pointer[value.Transformer]
	// The objects that a Create is about to fill. A transformer sees only what is read from storage.
	echoes sync.Map
}

type marks struct {
	Prefix    string `json:"testPrefix"`
	Refreshed bool   `json:"testRefreshed"`
}

func (c *transformingCodec) use(transformer value.Transformer) (revert func()) {
	c.transformer.Store(&transformer)
	return func() { c.transformer.Store(nil) }
}

func (c *transformingCodec) Encode(object runtime.Object, out io.Writer) error {
	swapped := c.transformer.Load()
	if swapped == nil {
		return c.Codec.Encode(object, out)
	}
	text, err := runtime.Encode(c.Codec, object)
	if err != nil {
		return err
	}
	transformed, err := (*swapped).TransformToStorage(context.Background(), text, value.DefaultContext{})
	if err != nil {
		return err
	}
	written := marks{Prefix: string(bytes.TrimSuffix(transformed, text))}
	if prefixer, ok := (*swapped).(*storagetesting.PrefixTransformer); ok {
		_, written.Refreshed, _ = prefixer.TransformFromStorage(context.Background(), transformed, value.DefaultContext{})
	}
	members, err := json.Marshal(written)
	if err != nil {
		return err
	}
	_, err = out.Write(append(append(members[:len(members)-1], ','), text[1:]...))
	return err
}

func (c *transformingCodec) Decode(text []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if _, isEcho := c.echoes.Load(into); isEcho && into != nil {
		return c.Codec.Decode(text, defaults, into)
	}
	found := marks{Prefix: usualPrefix}
	if err := json.Unmarshal(text, &found); err != nil {
		return nil, nil, err
	}
	var transformer value.Transformer = storagetesting.NewPrefixTransformer([]byte(usualPrefix), false)
	if swapped := c.transformer.Load(); swapped != nil {
		transformer = *swapped
	}
	text, _, err := transformer.TransformFromStorage(context.Background(), append([]byte(found.Prefix), text...), value.DefaultContext{})
	if err != nil {
		return nil, nil, err
	}
	return c.Codec.Decode(text, defaults, into)
}
