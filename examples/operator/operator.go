// Package operator keeps a ConfigMap for each Widget. It is here for its test, which runs on stowage.
package operator

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Widget gives an empty object of the kind in crds/.
func Widget() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget"}}
}

// AddTo makes the manager run the operator.
func AddTo(manager ctrl.Manager) error {
	api := manager.GetClient()
	return ctrl.NewControllerManagedBy(manager).For(Widget()).Owns(&corev1.ConfigMap{}).Complete(
		reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
			widget := Widget()
			if err := api.Get(ctx, request.NamespacedName, widget); err != nil {
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}
			size, _, _ := unstructured.NestedInt64(widget.Object, "spec", "size")
			settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
			_, err := ctrl.CreateOrUpdate(ctx, api, settings, func() error {
				settings.Data = map[string]string{"size": fmt.Sprint(size)}
				return ctrl.SetControllerReference(widget, settings, manager.GetScheme())
			})
			if err != nil {
				return ctrl.Result{}, err
			}
			widget.Object["status"] = map[string]any{"observedGeneration": widget.GetGeneration()}
			return ctrl.Result{}, api.Status().Update(ctx, widget)
		}))
}
