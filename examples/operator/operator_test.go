package operator

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func TestAWidgetHasItsConfigMapUntilItIsDeleted(t *testing.T) {
	ctx, config := t.Context(), startStowage(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	eventually := func(holds func() bool) {
		t.Helper()
		check(wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true,
			func(context.Context) (bool, error) { return holds(), nil }))
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Metrics:        server.Options{BindAddress: "0"},
		LeaderElection: true, LeaderElectionID: "widgets", LeaderElectionNamespace: "default",
	})
	check(err)
	check(AddTo(manager))
	go manager.Start(ctx)

	api, key := manager.GetClient(), client.ObjectKey{Namespace: "default", Name: "small"}
	widget, settings := Widget(), &corev1.ConfigMap{}
	widget.SetNamespace(key.Namespace)
	widget.SetName(key.Name)
	widget.Object["spec"] = map[string]any{"size": int64(3)}
	check(api.Create(ctx, widget))
	eventually(func() bool { return api.Get(ctx, key, settings) == nil && settings.Data["size"] == "3" })
	eventually(func() bool {
		check(api.Get(ctx, key, widget))
		observed, _, _ := unstructured.NestedInt64(widget.Object, "status", "observedGeneration")
		return observed == 1
	})

	// This needs a garbage collector, which envtest's own control plane lacks.
	check(api.Delete(ctx, widget))
	eventually(func() bool { return errors.IsNotFound(api.Get(ctx, key, settings)) })
}
