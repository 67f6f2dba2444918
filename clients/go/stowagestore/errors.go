package stowagestore

// Turns stowage's errors into those that a registry expects of its storage.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"

	"stowage.dev/go/stowagev1"
)

// apiStatus is nil for an error of the transport.
func apiStatus(err error) *stowagev1.ApiStatus {
	for _, detail := range status.Convert(err).Details() {
		if found, ok := detail.(*stowagev1.ApiStatus); ok {
			return found
		}
	}
	return nil
}

func reasonOf(err error) metav1.StatusReason {
	return metav1.StatusReason(apiStatus(err).GetReason())
}

func isDenial(err error) bool {
	return status.Code(err) == codes.PermissionDenied || status.Code(err) == codes.Unauthenticated
}

// statusError is the error as an API client would get it.
func statusError(err error) *apierrors.StatusError {
	if isDenial(err) {
		// It is this server that was refused. Its client would take a 401 or a 403 for its own.
		klog.ErrorS(err, "stowage denies this server access")
		return apierrors.NewInternalError(errors.New("stowage denies this server access to its storage; see the server's log"))
	}
	var decoded metav1.Status
	if json.Unmarshal([]byte(apiStatus(err).GetJson()), &decoded) == nil {
		decoded.TypeMeta = metav1.TypeMeta{}
		return &apierrors.StatusError{ErrStatus: decoded}
	}
	if status.Code(err) == codes.Unavailable {
		return apierrors.NewServiceUnavailable("stowage is unavailable: " + status.Convert(err).Message())
	}
	return apierrors.NewInternalError(err)
}

func readError(ctx context.Context, key string, err error) error {
	detail := apiStatus(err)
	message := status.Convert(err).Message()
	switch {
	case detail == nil && ctx.Err() != nil:
		return ctx.Err()
	case status.Code(err) == codes.Unavailable, detail.GetUnknownResource():
		// A resource that stowage does not know must not look like an object that is gone.
		// A registry drops this error's text, so the cause goes to the log.
		klog.ErrorS(err, "stowage cannot serve a key", "key", key)
		return storage.NewUnreachableError(key, 0)
	case detail == nil && status.Code(err) == codes.DeadlineExceeded:
		return storage.NewTimeoutError(key, message)
	}
	switch reasonOf(err) {
	case metav1.StatusReasonNotFound:
		return storage.NewKeyNotFoundError(key, 0)
	case metav1.StatusReasonAlreadyExists:
		return storage.NewKeyExistsError(key, 0)
	case metav1.StatusReasonConflict:
		return storage.NewResourceVersionConflictsError(key, 0)
	case metav1.StatusReasonStoreReadError:
		return unreadableError(key, errors.New(message))
	}
	return statusError(err)
}

// writeError keeps a write that may have been applied from looking unreachable,
// for which a registry sends Retry-After and client-go repeats the request.
func writeError(ctx context.Context, key string, err error) error {
	if detail := apiStatus(err); detail == nil || detail.OutcomeUnknown {
		return apierrors.NewTimeoutError(fmt.Sprintf("the write to %s may have been applied: %s", key, status.Convert(err).Message()), 0)
	}
	return readError(ctx, key, err)
}

// listError starts an Expired error with the words by which upstream's callers recognise it.
func listError(ctx context.Context, key string, err error) error {
	if reasonOf(err) != metav1.StatusReasonExpired {
		return readError(ctx, key, err)
	}
	expired := statusError(err)
	opening := "The resourceVersion for the provided list is too old"
	if expired.ErrStatus.Continue != "" {
		opening = "The provided continue parameter is too old to display a consistent list result"
	}
	expired.ErrStatus.Message = opening + ": " + expired.ErrStatus.Message
	return expired
}

// unreadableError is for a stored value that stowage or the codec cannot read.
func unreadableError(key string, cause error) error {
	if feature.DefaultFeatureGate.Enabled(features.AllowUnsafeMalformedObjectDeletion) {
		return storage.NewCorruptObjError(key, cause)
	}
	return storage.NewInternalError(fmt.Errorf("cannot read %s: %w", key, cause))
}
