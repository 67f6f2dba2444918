package main

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// oldestMinor is the oldest release of Kubernetes 1 that the tables describe.
const oldestMinor = 34

// scheme holds every kind of the release that this program is built with, and those of meta.k8s.io.
var scheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	check(clientscheme.AddToScheme(scheme))
	check(metav1.AddMetaToScheme(scheme))
	return scheme
}()

// isResource says whether a release that the tables describe stores objects of this kind, and serves them in its version.
func isResource(kind schema.GroupVersionKind) bool {
	goType := scheme.AllKnownTypes()[kind]
	_, isObject := goType.FieldByName("ObjectMeta")
	// ComponentStatuses are worked out for each request.
	if !isObject || !scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) || kind.Kind == "ComponentStatus" {
		return false
	}
	if dated, ok := must(scheme.New(kind)).(interface{ APILifecycleRemoved() (int, int) }); ok {
		_, minor := dated.APILifecycleRemoved()
		return minor > oldestMinor
	}
	retired := strings.Fields(resourceFacts[kind.GroupKind().String()].retired)
	return kind.Group != metav1.GroupName && !slices.Contains(retired, kind.Version)
}

// objectKinds are the kinds that have an ObjectMeta, of meta.k8s.io and of the versions that have a resource.
func objectKinds() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	served := map[schema.GroupVersion]bool{}
	for kind, goType := range scheme.AllKnownTypes() {
		if _, ok := goType.FieldByName("ObjectMeta"); ok {
			kinds = append(kinds, kind)
			served[kind.GroupVersion()] = served[kind.GroupVersion()] || isResource(kind) || kind.Group == metav1.GroupName
		}
	}
	kinds = slices.DeleteFunc(kinds, func(kind schema.GroupVersionKind) bool { return !served[kind.GroupVersion()] })
	slices.SortFunc(kinds, compareKinds)
	return kinds
}
