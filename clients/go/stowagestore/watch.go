package stowagestore

// Watches, which go on by themselves when stowage restarts.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/utils/ptr"

	"stowage.dev/go/stowagev1"
)

const (
	eventBuffer = 100
	resumeDelay = 250 * time.Millisecond
)

// Watch implements storage.Interface. It returns once the watch is established or has failed;
// a failure is its only event.
func (s *Store) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	at, err := s.keys.extent(key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	if _, err := versioner.ParseResourceVersion(opts.ResourceVersion); err != nil {
		return nil, err
	}
	request := &stowagev1.WatchRequest{
		Resource: s.resource, Namespace: at.namespace, Name: at.name,
		LabelSelector:     s.labelSelector(opts.Predicate),
		ResourceVersion:   opts.ResourceVersion,
		SendInitialEvents: opts.SendInitialEvents,
		SendPrevious:      !opts.Predicate.Empty(),
		// Even if the caller wants none, they keep the point to resume at ahead of compaction.
		AllowBookmarks: true,
	}
	if s.client.BookmarkInterval != 0 {
		request.BookmarkInterval = durationpb.New(s.client.BookmarkInterval)
	}
	if opts.ProgressNotify {
		request.BookmarkGroup = s.bookmarkGroup
	}
	w := &watcher{
		store: s, opts: opts, barren: at.barren, request: request, resumable: true,
		events: make(chan watch.Event, eventBuffer), started: make(chan struct{}),
	}
	w.ctx, w.stop = context.WithCancel(ctx)
	go w.run()
	<-w.started
	flowcontrol.WatchInitialized(ctx)
	return w, nil
}

// RequestWatchProgress implements storage.Interface, for this store's watches that have ProgressNotify.
func (s *Store) RequestWatchProgress(ctx context.Context) error {
	request := &stowagev1.RequestBookmarkRequest{Resource: s.resource, BookmarkGroup: s.bookmarkGroup}
	if _, err := s.client.storage.RequestBookmark(ctx, request); err != nil {
		return readError(ctx, s.keys.resourcePrefix, err)
	}
	return nil
}

type watcher struct {
	store  *Store
	opts   storage.ListOptions
	barren bool
	ctx    context.Context
	stop   context.CancelFunc
	events chan watch.Event
	// Closed at the first answer, whatever it is.
	started     chan struct{}
	established bool
	// While resumable, sending request again neither skips nor repeats an event.
	request   *stowagev1.WatchRequest
	resumable bool
}

func (w *watcher) Stop()                          { w.stop() }
func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) run() {
	defer close(w.events)
	defer w.stop()
	defer context.AfterFunc(w.store.open, w.stop)()

	err := w.follow()
	for w.established && w.resumable && isPassing(err) && pause(w.ctx) {
		err = w.follow()
	}
	if !w.established {
		close(w.started)
	}
	if w.ctx.Err() != nil {
		return
	}
	var failure *apierrors.StatusError
	if !errors.As(err, &failure) {
		failure = statusError(err)
	}
	w.send(watch.Event{Type: watch.Error, Object: &failure.ErrStatus})
}

// isPassing is true of a lost connection, a server that stops, and a watcher that fell behind.
func isPassing(err error) bool {
	return err == io.EOF || status.Code(err) == codes.Unavailable || reasonOf(err) == metav1.StatusReasonTooManyRequests
}

func pause(ctx context.Context) bool {
	select {
	case <-time.After(wait.Jitter(resumeDelay, 1)):
		return true
	case <-ctx.Done():
		return false
	}
}

// follow relays one stream until it fails.
func (w *watcher) follow() error {
	// stowage gets no deadline, which it would answer with an error just before the watch ends quietly.
	ctx, cancel := context.WithCancel(context.WithoutCancel(w.ctx))
	defer cancel()
	defer context.AfterFunc(w.ctx, cancel)()
	stream, err := w.store.client.storage.Watch(ctx, w.request)
	if err != nil {
		return err
	}
	awaitsInitialEnd := ptr.Deref(w.request.SendInitialEvents, false)
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if !w.established {
			w.established = true
			close(w.started)
		}
		for _, event := range response.Events {
			if event.Type == stowagev1.EventType_EVENT_TYPE_BOOKMARK {
				err = w.relayBookmark(event, awaitsInitialEnd)
				awaitsInitialEnd = false
			} else if !w.barren {
				err = w.relayChange(event)
			}
			if err != nil {
				return err
			}
			w.resumable = false
		}
		if response.ResumeResourceVersion != "" && !awaitsInitialEnd {
			w.request.ResourceVersion, w.request.SendInitialEvents = response.ResumeResourceVersion, nil
			w.resumable = true
		}
	}
}

func (w *watcher) relayBookmark(event *stowagev1.Event, endsInitialEvents bool) error {
	if !w.opts.Predicate.AllowWatchBookmarks && !w.opts.ProgressNotify {
		return nil
	}
	object := w.store.newObject()
	if err := setVersion(object, event.ResourceVersion); err != nil {
		return err
	}
	if endsInitialEvents && w.opts.Predicate.AllowWatchBookmarks {
		if err := storage.AnnotateInitialEventsEndBookmark(object); err != nil {
			return err
		}
	}
	return w.send(watch.Event{Type: watch.Bookmark, Object: object})
}

// relayChange shows an object that enters or leaves the predicate as added or deleted.
func (w *watcher) relayChange(event *stowagev1.Event) error {
	object, err := w.decode(event, event.Object)
	if err != nil {
		return err
	}
	selected := matches(w.opts.Predicate, object)
	kind := watch.Added
	switch {
	case event.Type == stowagev1.EventType_EVENT_TYPE_DELETED:
		kind = watch.Deleted
	case event.Type == stowagev1.EventType_EVENT_TYPE_ADDED:
	case !w.request.SendPrevious:
		kind = watch.Modified
	default:
		previous, err := w.decode(event, event.Previous)
		if err != nil {
			return err
		}
		if wasSelected := matches(w.opts.Predicate, previous); wasSelected && selected {
			kind = watch.Modified
		} else if wasSelected {
			kind, object, selected = watch.Deleted, previous, true
		}
	}
	if !selected {
		return nil
	}
	return w.send(watch.Event{Type: kind, Object: object})
}

// decode gives the object the event's version.
func (w *watcher) decode(event *stowagev1.Event, document *stowagev1.Document) (runtime.Object, error) {
	object, err := runtime.Decode(w.store.codec, []byte(document.GetJson()))
	if err == nil {
		return object, setVersion(object, event.ResourceVersion)
	}
	failure := apierrors.NewInternalError(fmt.Errorf("cannot read %s: %w", describe(document), err))
	if event.Type == stowagev1.EventType_EVENT_TYPE_DELETED {
		// Upstream's words and reason for the removal of a corrupt object.
		failure.ErrStatus.Reason = metav1.StatusReasonStoreReadError
		failure.ErrStatus.Message = "saw a DELETED event, but object data is corrupt: " + failure.ErrStatus.Message
	}
	return nil, failure
}

func (w *watcher) send(event watch.Event) error {
	select {
	case w.events <- event:
		return nil
	case <-w.ctx.Done():
		return w.ctx.Err()
	}
}

func setVersion(object runtime.Object, text string) error {
	version, err := versioner.ParseResourceVersion(text)
	if err != nil {
		return err
	}
	return versioner.UpdateObject(object, version)
}
