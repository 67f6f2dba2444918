// Package stowagestore keeps the objects of a server built on k8s.io/apiserver in stowage.
//
// It implements storage.Interface on the Passthrough lifecycle, with the keys and the JSON that
// the etcd3 store has, so a server can move to it and back without migrating anything.
package stowagestore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"stowage.dev/go/stowagev1"
)

const (
	// How long a starting server waits for stowage.
	startTimeout = time.Minute
	// For the methods of storage.Interface that take no context.
	probeTimeout = 2 * time.Second
)

// Client is a connection to stowage, which all resources of a server share.
// Set its fields before the first store is made.
type Client struct {
	// SelectLabelsInStowage has stowage apply label selectors, so that what they leave out is
	// neither sent nor decoded. Set it only if every predicate's GetAttrs returns the stored
	// metadata.labels, which means that no defaulting or conversion changes them.
	SelectLabelsInStowage bool
	// BookmarkInterval is how often a watch gets a bookmark. Zero means each minute.
	BookmarkInterval time.Duration

	conn    *grpc.ClientConn
	storage stowagev1.StorageClient
}

// Dial prepares a connection to "host:port" or "unix:PATH". It is plain, unless an option gives
// transport credentials. While stowage is away, calls wait for it until their context ends.
func Dial(target string, dialOptions ...grpc.DialOption) (*Client, error) {
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, 3*time.Second
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		// A watch has no deadline, so only a ping finds a connection that has gone silent.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
		// A retry policy from a resolver could apply a write twice.
		grpc.WithDisableRetry(),
	}
	conn, err := grpc.NewClient(target, append(defaults, dialOptions...)...)
	if err != nil {
		return nil, fmt.Errorf("connecting to stowage at %q: %w", target, err)
	}
	return &Client{conn: conn, storage: stowagev1.NewStorageClient(conn)}, nil
}

// Conn is the connection, for use with the generated clients in stowagev1.
func (c *Client) Conn() *grpc.ClientConn { return c.conn }

// Close ends the calls and watches of every store.
func (c *Client) Close() error { return c.conn.Close() }

// ApplyTo takes the place of etcd.ApplyTo(config). It keeps the prefix and the codec, ignores how
// to reach etcd, and adds the readiness check "stowage".
func (c *Client) ApplyTo(etcd *options.EtcdOptions, config *server.Config) error {
	if etcd.EncryptionProviderConfigFilepath != "" {
		return errors.New("--encryption-provider-config cannot be used with stowage: " + encryptInStowage)
	}
	backend := etcd.StorageConfig
	if backend.StorageObjectCountTracker == nil {
		backend.StorageObjectCountTracker = config.StorageObjectCountTracker
	}
	getter := etcd.CreateRESTOptionsGetter(&options.SimpleStorageFactory{StorageConfig: backend}, config.ResourceTransformers)
	config.RESTOptionsGetter = c.RESTOptionsGetter(getter)
	config.AddReadyzChecks(healthz.NamedCheck("stowage", func(request *http.Request) error {
		return c.checkHealth(request.Context())
	}))
	return nil
}

// RESTOptionsGetter answers as base does, but with stores that are in stowage.
// They have no watch cache of their own, since stowage has one.
func (c *Client) RESTOptionsGetter(base generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return restOptionsGetter{client: c, base: base}
}

type restOptionsGetter struct {
	client *Client
	base   generic.RESTOptionsGetter
}

func (g restOptionsGetter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	restOptions, err := g.base.GetRESTOptions(resource, example)
	restOptions.Decorator = g.client.decorate
	return restOptions, err
}

func (c *Client) decorate(
	config *storagebackend.ConfigForResource, resourcePrefix string, keyFunc func(runtime.Object) (string, error),
	newFunc, _ func() runtime.Object, _ storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
) (storage.Interface, factory.DestroyFunc, error) {
	scope, err := scopeOf(resourcePrefix, keyFunc, newFunc())
	if err != nil {
		return nil, nil, fmt.Errorf("cannot keep %s in stowage: %w", config.GroupResource, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	store, err := c.NewStore(ctx, Resource{Config: config, ResourcePrefix: resourcePrefix, Scope: scope, New: newFunc})
	if err != nil {
		return nil, nil, err
	}
	return store, store.Close, nil
}

func (c *Client) checkHealth(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request := &grpc_health_v1.HealthCheckRequest{}
	health, err := grpc_health_v1.NewHealthClient(c.conn).Check(ctx, request, grpc.WaitForReady(false))
	if err != nil {
		return fmt.Errorf("stowage at %s: %w", c.conn.Target(), err)
	}
	if health.Status != grpc_health_v1.HealthCheckResponse_SERVING {
		return fmt.Errorf("stowage at %s is %s", c.conn.Target(), health.Status)
	}
	return nil
}
