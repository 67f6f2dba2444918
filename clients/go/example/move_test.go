package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"stowage.dev/go/internal/servers"
	"stowage.dev/go/stowagev1"
)

func TestAnInformerConvergesAcrossAMoveAndBack(t *testing.T) {
	const resource, headStart = "widgets.go.example.com", 1000
	t.Parallel()
	first, second := servers.Etcd(t), servers.Etcd(t)
	etcd := servers.EtcdClient(t, first)
	for range headStart {
		_, err := etcd.Put(t.Context(), "/elsewhere", "")
		require.NoError(t, err)
	}
	routes := servers.NewRoutes(t, first, second, groupVersion.Group)
	// The example's replica learns of each move only from the clusters.
	widgets := serveWidgets(t, servers.StartStowage(t, "-c", routes.Path))
	mover := servers.StartStowage(t, "-c", routes.Path).Dial(t)
	writer := &writer{widgets: widgets, want: map[string]string{}}
	for range 20 {
		require.NoError(t, writer.round(t.Context()))
	}
	informer := startInformer(t, widgets)

	for _, cluster := range []string{"second", "first"} {
		routes.Want(t, cluster)
		servers.AwaitPendingMove(t, mover, resource)
		writer.during(t, func() {
			moved := servers.Move(t, mover, &stowagev1.MoveRequest{Resource: resource})
			require.Equal(t, stowagev1.MoveStep_MOVE_STEP_MOVED, moved.GetStep())
			require.Equal(t, cluster, moved.To.Cluster)
		})
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Equal(t, writer.want, contents(informer))
		}, time.Minute, 50*time.Millisecond, "after the move to %s", cluster)
		// This is seen by a watch of the new place, and not by the list that found it.
		require.NoError(t, writer.round(t.Context()))
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Equal(t, writer.want, contents(informer))
		}, time.Minute, 50*time.Millisecond, "while in %s", cluster)
	}
	latest, err := servers.EtcdClient(t, second).Get(t.Context(), "/elsewhere")
	require.NoError(t, err)
	require.Less(t, latest.Header.Revision, int64(headStart), "the second cluster was to stay behind")
}

// serveWidgets runs the example server until the test ends.
func serveWidgets(t *testing.T, stowage *servers.Stowage) dynamic.ResourceInterface {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	ended := make(chan error, 1)
	go func() { ended <- run(t.Context(), backend{stowage: stowage.Target}, kubeconfig) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	var widgets dynamic.ResourceInterface
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		require.NoError(c, err)
		config.QPS = -1
		widgets = dynamic.NewForConfigOrDie(config).Resource(groupVersion.WithResource("widgets")).Namespace("default")
		_, err = widgets.List(t.Context(), metav1.ListOptions{})
		require.NoError(c, err)
	}, time.Minute, 50*time.Millisecond)
	return widgets
}

// startInformer fails the test if an object ever goes back to an earlier version.
func startInformer(t *testing.T, widgets dynamic.ResourceInterface) cache.Store {
	informer := cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return widgets.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return widgets.Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}, 0)
	var regressions atomic.Int64
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
		if versionOf(after.(metav1.Object)) < versionOf(before.(metav1.Object)) {
			regressions.Add(1)
		}
	}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, regressions.Load(), "updates to an earlier version") })
	go informer.RunWithContext(t.Context())
	require.Eventually(t, informer.HasSynced, time.Minute, 20*time.Millisecond)
	return informer.GetStore()
}

func versionOf(object metav1.Object) uint64 {
	version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	return version
}

// summary leaves out the version, which a move changes.
func summary(widget *unstructured.Unstructured) string {
	return fmt.Sprint(widget.GetUID(), widget.Object["spec"])
}

func contents(store cache.Store) map[string]string {
	all := map[string]string{}
	for _, item := range store.List() {
		widget := item.(*unstructured.Unstructured)
		all[widget.GetName()] = summary(widget)
	}
	return all
}

// writer knows from the answers to its writes what there must be.
type writer struct {
	widgets dynamic.ResourceInterface
	want    map[string]string
	rounds  int
	latest  uint64
}

// round creates a widget, changes the one before, and deletes one from ten rounds ago every other time.
func (w *writer) round(ctx context.Context) error {
	w.rounds++
	name := func(ago int) string { return fmt.Sprint("w-", w.rounds-ago) }
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(groupVersion.WithKind("Widget"))
	widget.SetName(name(0))
	if err := w.note(w.widgets.Create(ctx, widget, metav1.CreateOptions{})); err != nil || w.rounds == 1 {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec":{"size":%d}}`, w.rounds)
	if err := w.note(w.widgets.Patch(ctx, name(1), types.MergePatchType, patch, metav1.PatchOptions{})); err != nil {
		return err
	}
	if w.rounds <= 10 || w.rounds%2 == 1 {
		return nil
	}
	delete(w.want, name(10))
	return w.widgets.Delete(ctx, name(10), metav1.DeleteOptions{})
}

func (w *writer) note(widget *unstructured.Unstructured, err error) error {
	if err != nil {
		return err
	}
	if versionOf(widget) <= w.latest {
		return fmt.Errorf("a write got version %s after %d", widget.GetResourceVersion(), w.latest)
	}
	w.latest, w.want[widget.GetName()] = versionOf(widget), summary(widget)
	return nil
}

// during writes while work runs, and a little longer, while the informer has no watch. No write may fail.
func (w *writer) during(t *testing.T, work func()) {
	var finished atomic.Bool
	failure := make(chan error, 1)
	go func() {
		var err error
		for left := 12; err == nil && left > 0; {
			if err = w.round(t.Context()); finished.Load() {
				left--
			} else {
				time.Sleep(10 * time.Millisecond)
			}
		}
		failure <- err
	}()
	work()
	finished.Store(true)
	require.NoError(t, <-failure)
}
