package stowagestore

// Writes. Each is a compare-and-swap on the version that the caller's function saw.

import (
	"context"
	"math"
	"reflect"
	"strconv"

	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/utils/ptr"

	"stowage.dev/go/stowagev1"
)

// Create implements storage.Interface.
func (s *Store) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	at, err := s.keys.object(key)
	if err != nil {
		return err
	}
	if version, err := versioner.ObjectResourceVersion(object); err == nil && version != 0 {
		return storage.ErrResourceVersionSetOnCreate
	}
	document, err := s.encode(object)
	if err != nil {
		return err
	}
	stored, err := s.put(ctx, at, document, 0, ttl)
	if err != nil {
		return writeError(ctx, key, err)
	}
	if out == nil {
		return nil
	}
	return s.decodeInto(key, stored, out)
}

// GuaranteedUpdate implements storage.Interface.
func (s *Store) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, suggestion runtime.Object,
) error {
	at, err := s.keys.object(key)
	if err != nil {
		return err
	}
	return s.untilSettled(ctx, key, out, ignoreNotFound, suggestion, func(current state) (outcome, error) {
		if err := preconditions.Check(key, current.object); err != nil {
			return refused, err
		}
		updated, ttl, err := tryUpdate(current.object, storage.ResponseMeta{ResourceVersion: current.version})
		if err != nil {
			return refused, err
		}
		document, err := s.encode(updated)
		if err != nil {
			return settled, err
		}
		seconds := ptr.Deref(ttl, 0)
		// stowage skips an update that changes nothing, unless it has a TTL. The etcd3 store skips that too.
		if seconds != 0 && current.version != 0 && s.holds(ctx, key, current.version, document, out) {
			return settled, nil
		}
		stored, err := s.put(ctx, at, document, current.version, seconds)
		if err != nil {
			return afterFailedWrite(ctx, key, err)
		}
		return settled, s.decodeInto(key, stored, out)
	})
}

// holds reports whether key is at version and equal to document, and if so reads it into out.
func (s *Store) holds(ctx context.Context, key string, version uint64, document *stowagev1.Document, out runtime.Object) bool {
	latest, err := s.read(ctx, key, out, false)
	if err != nil || latest.version != version {
		return false
	}
	stored, err := s.encode(latest.object.DeepCopyObject())
	if err != nil || stored.GetJson() != document.GetJson() {
		return false
	}
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(latest.object).Elem())
	return true
}

// Delete implements storage.Interface.
func (s *Store) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, suggestion runtime.Object, opts storage.DeleteOptions,
) error {
	at, err := s.keys.object(key)
	if err != nil {
		return err
	}
	// Its one option has another name from v0.37, and then also demands that the object cannot be read.
	if opts != (storage.DeleteOptions{}) {
		if reflect.ValueOf(opts).FieldByName("ExpectTransformOrDecodeError").IsValid() {
			err := s.Get(ctx, key, storage.GetOptions{}, out)
			if err == nil {
				return storage.NewInvalidObjError(key, "the object can be read, so it must be deleted in the usual way")
			}
			if !storage.IsCorruptObject(err) && !storage.IsInternalError(err) {
				return err
			}
		}
		return s.deleteUnread(ctx, key, at, preconditions, validate)
	}
	return s.untilSettled(ctx, key, out, false, suggestion, func(current state) (outcome, error) {
		if err := preconditions.Check(key, current.object); err != nil {
			return refused, err
		}
		if err := validate(ctx, current.object); err != nil {
			return refused, err
		}
		response, err := s.client.storage.Delete(ctx, &stowagev1.DeleteRequest{
			Resource: s.resource, Namespace: at.namespace, Name: at.name,
			Options: &stowagev1.DeleteOptions{Preconditions: atVersion(current.version)},
		})
		if err != nil {
			return afterFailedWrite(ctx, key, err)
		}
		return settled, s.decodeInto(key, response.Object, out)
	})
}

// deleteUnread removes a value without decoding it, so the checks get no object.
func (s *Store) deleteUnread(
	ctx context.Context, key string, at extent, preconditions *storage.Preconditions, validate storage.ValidateObjectFunc,
) error {
	if err := preconditions.Check(key, nil); err != nil {
		return err
	}
	if err := validate(ctx, nil); err != nil {
		return err
	}
	request := &stowagev1.DeleteRequest{Resource: s.resource, Namespace: at.namespace, Name: at.name}
	_, err := s.client.storage.Delete(ctx, request)
	if reasonOf(err) == metav1.StatusReasonStoreReadError {
		request.RemoveUnreadable = true
		_, err = s.client.storage.Delete(ctx, request)
	}
	if err != nil {
		return writeError(ctx, key, err)
	}
	return nil
}

// state is what an attempt starts from. Version zero means that the object is missing.
type state struct {
	object  runtime.Object
	version uint64
}

type outcome int

const (
	settled outcome = iota
	// The caller's checks said no, which counts only if they saw the latest state.
	refused
	// Another writer got in between, and nothing was written.
	raced
)

// untilSettled runs attempt on the suggestion, if there is one, and then on the latest state.
func (s *Store) untilSettled(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool, suggestion runtime.Object,
	attempt func(state) (outcome, error),
) error {
	if _, err := conversion.EnforcePtr(out); err != nil {
		return err
	}
	var suggested uint64
	var refusal error
	if suggestion != nil {
		var err error
		if suggested, err = versioner.ObjectResourceVersion(suggestion); err != nil {
			return err
		}
	}
	if suggested != 0 {
		switch result, err := attempt(state{suggestion, suggested}); result {
		case settled:
			return err
		case refused:
			refusal = err
		}
	}
	for {
		latest, err := s.read(ctx, key, out, ignoreNotFound)
		if err != nil {
			return err
		}
		if refusal != nil && latest.version == suggested {
			return refusal
		}
		if result, err := attempt(latest); result != raced {
			return err
		}
	}
}

// read gets the latest state, as a new object of like's type.
func (s *Store) read(ctx context.Context, key string, like runtime.Object, ignoreNotFound bool) (state, error) {
	var object runtime.Object
	if unstructured, ok := like.(runtime.Unstructured); ok {
		object = unstructured.NewEmptyInstance()
	} else {
		object = reflect.New(reflect.TypeOf(like).Elem()).Interface().(runtime.Object)
	}
	if err := s.Get(ctx, key, storage.GetOptions{IgnoreNotFound: ignoreNotFound}, object); err != nil {
		return state{}, err
	}
	version, err := versioner.ObjectResourceVersion(object)
	return state{object, version}, err
}

func afterFailedWrite(ctx context.Context, key string, err error) (outcome, error) {
	err = writeError(ctx, key, err)
	if storage.IsConflict(err) || storage.IsExist(err) || storage.IsNotFound(err) {
		return raced, nil
	}
	return settled, err
}

// put replaces the object at version, or creates it if that is zero. Without a TTL, the route's applies.
func (s *Store) put(ctx context.Context, at extent, document *stowagev1.Document, version, ttl uint64) (*stowagev1.Document, error) {
	var options *stowagev1.WriteOptions
	if ttl != 0 {
		options = &stowagev1.WriteOptions{Ttl: &durationpb.Duration{Seconds: int64(min(ttl, math.MaxInt64))}}
	}
	if version == 0 {
		response, err := s.client.storage.Create(ctx, &stowagev1.CreateRequest{
			Resource: s.resource, Namespace: at.namespace, Name: at.name, Object: document, Options: options,
		})
		return response.GetObject(), err
	}
	response, err := s.client.storage.GuaranteedUpdate(ctx, &stowagev1.GuaranteedUpdateRequest{
		Resource: s.resource, Namespace: at.namespace, Name: at.name, Options: options,
		Change:        &stowagev1.GuaranteedUpdateRequest_Replace{Replace: document},
		Preconditions: atVersion(version),
	})
	return response.GetObject(), err
}

func atVersion(version uint64) *stowagev1.Preconditions {
	return &stowagev1.Preconditions{ResourceVersion: strconv.FormatUint(version, 10)}
}
