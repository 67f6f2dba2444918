package etcdapi

// Stores that wait, or choose a revision, where the suite assumes a new etcd in its own process. They change no answer.

import (
	"context"
	"path"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

// fromFirstRevision lists as of revision 1, so a cacher on it has every event since then, as on a new etcd.
type fromFirstRevision struct{ storage.Interface }

func (s fromFirstRevision) GetList(ctx context.Context, key string, opts storage.ListOptions, out runtime.Object) error {
	opts.ResourceVersion, opts.ResourceVersionMatch = "1", metav1.ResourceVersionMatchExact
	return s.Interface.GetList(ctx, key, opts, out)
}

// settled is a store whose Create returns only once a read from the cache shows the object.
type settled struct{ storage.Interface }

func (s settled) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	if err := s.Interface.Create(ctx, key, object, out, ttl); err != nil {
		return err
	}
	return s.Get(ctx, key, storage.GetOptions{ResourceVersion: out.(*example.Pod).ResourceVersion}, newPod())
}

// lingering is a store whose watch shows its deadline, but ends a while after it. The cacher's last bookmark is due less
// than a second before the deadline, which a busy machine would miss.
type lingering struct{ storage.Interface }

type lateContext struct {
	context.Context
	deadline time.Time
}

func (c lateContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (s lingering) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	deadline, _ := ctx.Deadline()
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	time.AfterFunc(time.Until(deadline)+3*time.Second, cancel)
	return s.Interface.Watch(lateContext{late, deadline}, key, opts)
}

// delivered is a store whose Create returns only once the watch of its namespace, if there is one, holds the event.
// The suite itself would wait 150 ms for that.
type delivered struct {
	storage.Interface
	watches sync.Map
}

type heldWatch struct {
	watch.Interface
	events chan watch.Event
	latest atomic.Uint64
}

func (w *heldWatch) ResultChan() <-chan watch.Event { return w.events }

func (s *delivered) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	source, err := s.Interface.Watch(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	held := &heldWatch{Interface: source, events: make(chan watch.Event, 100)}
	s.watches.Store(key, held)
	go func() {
		defer close(held.events)
		for event := range source.ResultChan() {
			version, _ := versioner.ObjectResourceVersion(event.Object) // An error has none.
			held.events <- event
			held.latest.Store(version)
		}
	}()
	return held, nil
}

func (s *delivered) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	err := s.Interface.Create(ctx, key, object, out, ttl)
	held, isWatched := s.watches.Load(path.Dir(key))
	if err != nil || !isWatched {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, poll, patience, true, func(context.Context) (bool, error) {
		version, err := versioner.ObjectResourceVersion(out)
		return held.(*heldWatch).latest.Load() >= version, err
	})
}
