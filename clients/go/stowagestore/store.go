package stowagestore

// Registers a resource, and reads single objects and figures.

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"reflect"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/klog/v2"

	"stowage.dev/go/stowagev1"
)

const encryptInStowage = "stowage has to read what it stores; give the EncryptionConfiguration to stowage instead"

var versioner = storage.APIObjectVersioner{}

// Resource describes what one Store holds.
type Resource struct {
	// Its GroupResource, Prefix, Codec and Transformer are read.
	Config *storagebackend.ConfigForResource
	// What every key that is given to the store starts with.
	ResourcePrefix string
	Scope          stowagev1.Scope
	New            func() runtime.Object
}

// Store is the storage.Interface of one resource.
type Store struct {
	client    *Client
	resource  string
	keys      keyLayout
	codec     runtime.Codec
	newObject func() runtime.Object
	// Tells this store's watches from those of other stores and processes.
	bookmarkGroup string
	open          context.Context
	close         context.CancelFunc
}

var _ storage.Interface = (*Store)(nil)

// NewStore registers the resource, and waits for stowage and its backend until ctx ends.
// It refuses a value transformer, and a codec that does not write JSON.
func (c *Client) NewStore(ctx context.Context, resource Resource) (*Store, error) {
	store := &Store{
		client:        c,
		resource:      resource.Config.GroupResource.String(),
		keys:          keyLayout{resourcePrefix: strings.Trim(resource.ResourcePrefix, "/"), scope: resource.Scope},
		codec:         resource.Config.Codec,
		newObject:     resource.New,
		bookmarkGroup: rand.Text(),
	}
	if err := store.register(ctx, resource.Config); err != nil {
		return nil, fmt.Errorf("cannot keep %s in stowage at %s: %w", store.resource, c.conn.Target(), err)
	}
	store.open, store.close = context.WithCancel(context.Background())
	return store, nil
}

func (s *Store) register(ctx context.Context, config *storagebackend.ConfigForResource) error {
	if config.Transformer != nil && config.Transformer != identity.NewEncryptCheckTransformer() {
		return fmt.Errorf("it has a value transformer (%T): %s", config.Transformer, encryptInStowage)
	}
	kind, err := s.storedKind()
	if err != nil {
		return err
	}
	registered, err := s.client.register(ctx, &stowagev1.RegisterResourceRequest{
		Resource:       s.resource,
		Kind:           kind.Kind,
		Version:        kind.Version,
		Scope:          s.keys.scope,
		Prefix:         path.Join("/", config.Prefix),
		ResourcePrefix: s.keys.resourcePrefix,
	})
	if err != nil {
		return err
	}
	if own := path.Join("/", config.Prefix, s.keys.resourcePrefix) + "/"; registered.KeyPrefix != own {
		klog.Warningf("stowage's configuration keeps %s under %s, not under %s", s.resource, registered.KeyPrefix, own)
	}
	return nil
}

// register waits for stowage's backend as a call waits for stowage. Registering is safe to repeat.
func (c *Client) register(ctx context.Context, request *stowagev1.RegisterResourceRequest) (*stowagev1.RegisterResourceResponse, error) {
	var refusal error
	for {
		registered, err := stowagev1.NewCatalogClient(c.conn).RegisterResource(ctx, request)
		if err != nil && refusal != nil && ctx.Err() != nil {
			// That says more than the end of the context.
			return nil, refusal
		}
		if !isPassing(err) && reasonOf(err) != metav1.StatusReasonTimeout || !pause(ctx) {
			return registered, err
		}
		refusal = err
	}
}

// storedKind encodes a sample, since a codec does not say what it writes.
func (s *Store) storedKind() (schema.GroupVersionKind, error) {
	if s.codec == nil {
		return schema.GroupVersionKind{}, errors.New("it has no storage codec")
	}
	sample := s.newObject()
	text, err := runtime.Encode(s.codec, sample)
	if err != nil {
		return schema.GroupVersionKind{}, fmt.Errorf("encoding an empty object: %w", err)
	}
	var header metav1.TypeMeta
	if json.Unmarshal(text, &header) != nil {
		return schema.GroupVersionKind{}, errors.New("its storage codec does not write JSON: use application/json as the storage media type")
	}
	if header.Kind == "" {
		header.Kind = reflect.Indirect(reflect.ValueOf(sample)).Type().Name()
	}
	return header.GroupVersionKind(), nil
}

// Close ends the store's watches. The resource stays registered.
func (s *Store) Close() { s.close() }

// Versioner implements storage.Interface.
func (s *Store) Versioner() storage.Versioner { return versioner }

// Get implements storage.Interface.
func (s *Store) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	at, err := s.keys.object(key)
	if err != nil {
		return err
	}
	if _, err := versioner.ParseResourceVersion(opts.ResourceVersion); err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %v", err))
	}
	response, err := s.client.storage.Get(ctx, &stowagev1.GetRequest{
		Resource: s.resource, Namespace: at.namespace, Name: at.name, ResourceVersion: opts.ResourceVersion,
	})
	if err == nil {
		return s.decodeInto(key, response.Object, out)
	}
	if err = readError(ctx, key, err); opts.IgnoreNotFound && storage.IsNotFound(err) {
		return runtime.SetZeroValue(out)
	}
	return err
}

// Stats implements storage.Interface.
func (s *Store) Stats(ctx context.Context) (storage.Stats, error) {
	stats, err := s.client.storage.Stats(ctx, &stowagev1.StatsRequest{Resource: s.resource})
	if err != nil {
		return storage.Stats{}, readError(ctx, s.keys.resourcePrefix, err)
	}
	return storage.Stats{ObjectCount: stats.ObjectCount, EstimatedAverageObjectSizeBytes: stats.EstimatedAverageBytes}, nil
}

// SetKeysFunc implements storage.Interface of v0.34. stowage needs no help to count its keys.
func (s *Store) SetKeysFunc(storage.KeysFunc) {}

// EnableResourceSizeEstimation takes its place from v0.35.
func (s *Store) EnableResourceSizeEstimation(storage.KeysFunc) error { return nil }

// ReadinessCheck implements storage.Interface.
func (s *Store) ReadinessCheck() error { return s.client.checkHealth(s.open) }

// GetCurrentResourceVersion implements storage.Interface.
func (s *Store) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	at := s.keys.nowhere()
	page, err := s.client.storage.List(ctx, &stowagev1.ListRequest{
		Resource: s.resource, Namespace: at.namespace, Name: at.name, SkipUnreadable: true,
	})
	if err != nil {
		return 0, readError(ctx, s.keys.resourcePrefix, err)
	}
	return versioner.ParseResourceVersion(page.ResourceVersion)
}

// CompactRevision implements storage.Interface. It is zero if stowage does not answer.
func (s *Store) CompactRevision() int64 {
	ctx, cancel := context.WithTimeout(s.open, probeTimeout)
	defer cancel()
	stats, err := s.client.storage.Stats(ctx, &stowagev1.StatsRequest{Resource: s.resource})
	if err != nil {
		klog.V(2).InfoS("Cannot learn the compacted revision from stowage", "resource", s.resource, "err", err)
		return 0
	}
	revision, _ := strconv.ParseInt(stats.CompactedResourceVersion, 10, 64)
	return revision
}

// encode clears the object's resource version and self link, which are never stored.
func (s *Store) encode(object runtime.Object) (*stowagev1.Document, error) {
	if err := versioner.PrepareObjectForStorage(object); err != nil {
		return nil, fmt.Errorf("preparing an object for storage: %w", err)
	}
	text, err := runtime.Encode(s.codec, object)
	if err != nil {
		return nil, err
	}
	return &stowagev1.Document{Body: &stowagev1.Document_Json{Json: string(text)}}, nil
}

func (s *Store) decodeInto(key string, document *stowagev1.Document, out runtime.Object) error {
	if err := runtime.DecodeInto(s.codec, []byte(document.GetJson()), out); err != nil {
		return unreadableError(key, err)
	}
	return nil
}

// describe names a document that the codec cannot read, as far as its metadata allows.
func describe(document *stowagev1.Document) string {
	var object metav1.PartialObjectMetadata
	_ = json.Unmarshal([]byte(document.GetJson()), &object)
	return fmt.Sprintf("object %q", path.Join(object.Namespace, object.Name))
}
