package main

// The Widget type, its OpenAPI schema and its registry. Nothing here knows of stowage.

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

var groupVersion = schema.GroupVersion{Group: "go.example.com", Version: "v1"}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WidgetSpec `json:"spec"`
}

type WidgetSpec struct {
	Size int64 `json:"size"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{TypeMeta: w.TypeMeta, ObjectMeta: *w.ObjectMeta.DeepCopy(), Spec: w.Spec}
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	copied := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: make([]Widget, len(l.Items))}
	for i := range l.Items {
		copied.Items[i] = *l.Items[i].DeepCopyObject().(*Widget)
	}
	return copied
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	internal := schema.GroupVersion{Group: groupVersion.Group, Version: runtime.APIVersionInternal}
	scheme.AddKnownTypes(groupVersion, &Widget{}, &WidgetList{})
	scheme.AddKnownTypes(internal, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, groupVersion)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	return scheme
}

// openAPIDefinitions stands in for what openapi-gen would write. It leaves Kubernetes' own types open.
func openAPIDefinitions(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	open := func() spec.Schema {
		object := new(spec.Schema).Typed("object", "")
		object.AddExtension("x-kubernetes-preserve-unknown-fields", true)
		return *object
	}
	widget := new(spec.Schema).Typed("object", "").WithProperties(map[string]spec.Schema{
		"apiVersion": *spec.StringProperty(),
		"kind":       *spec.StringProperty(),
		"metadata":   open(),
		"spec":       *new(spec.Schema).Typed("object", "").SetProperty("size", *spec.Int64Property()),
	})
	definitions := map[string]common.OpenAPIDefinition{
		util.GetCanonicalTypeName(&Widget{}):     {Schema: *widget},
		util.GetCanonicalTypeName(&WidgetList{}): {Schema: open()},
		"k8s.io/apimachinery/pkg/version.Info":   {Schema: open()},
	}
	for _, name := range []string{"APIGroup", "APIGroupList", "APIResourceList", "DeleteOptions", "Patch", "Status", "WatchEvent"} {
		definitions["k8s.io/apimachinery/pkg/apis/meta/v1."+name] = common.OpenAPIDefinition{Schema: open()}
	}
	return definitions
}

func newRegistry(scheme *runtime.Scheme, getter generic.RESTOptionsGetter) (*registry.Store, error) {
	resource := groupVersion.WithResource("widgets").GroupResource()
	rules := strategy{scheme, names.SimpleNameGenerator}
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return &Widget{} },
		NewListFunc:               func() runtime.Object { return &WidgetList{} },
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: groupVersion.WithResource("widget").GroupResource(),
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		TableConvertor:            rest.NewDefaultTableConvertor(resource),
	}
	return store, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: getter})
}

type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                                            { return true }
func (strategy) AllowCreateOnUpdate() bool                                        { return false }
func (strategy) AllowUnconditionalUpdate() bool                                   { return false }
func (strategy) Canonicalize(runtime.Object)                                      {}
func (strategy) PrepareForCreate(context.Context, runtime.Object)                 {}
func (strategy) PrepareForUpdate(_ context.Context, _, _ runtime.Object)          {}
func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }
func (strategy) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }

func (strategy) Validate(_ context.Context, object runtime.Object) field.ErrorList {
	if size := object.(*Widget).Spec.Size; size < 0 {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "size"), size, "must not be negative")}
	}
	return nil
}

func (s strategy) ValidateUpdate(ctx context.Context, object, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, object)
}
