package stowagestore

// Turns the keys of storage.Interface into namespaces and names.

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"stowage.dev/go/stowagev1"
)

// extent is what a key covers: a resource, a namespace, one object, or nothing.
type extent struct {
	namespace, name string
	// No object can be there, as below an object's key. The names are then only a cheap way
	// to get a resource version, and whatever they find is dropped.
	barren bool
}

type keyLayout struct {
	// Without slashes at its ends.
	resourcePrefix string
	scope          stowagev1.Scope
}

// segments gives the parts of key that follow the resource's prefix.
func (l keyLayout) segments(key string) ([]string, error) {
	rest, inside := strings.CutPrefix(strings.Trim(key, "/")+"/", l.resourcePrefix+"/")
	if !inside {
		return nil, fmt.Errorf("invalid key %q: it is not under /%s", key, l.resourcePrefix)
	}
	segments := strings.Split(rest, "/")
	segments = segments[:len(segments)-1]
	if slices.ContainsFunc(segments, func(it string) bool { return it == "" || it == "." || it == ".." }) {
		return nil, fmt.Errorf("invalid key %q: one of its parts is empty, . or ..", key)
	}
	return segments, nil
}

func (l keyLayout) extent(key string, recursive bool) (extent, error) {
	segments, err := l.segments(key)
	if err != nil {
		return extent{}, err
	}
	inNamespaces := l.scope != stowagev1.Scope_SCOPE_CLUSTER
	outsideNamespaces := l.scope != stowagev1.Scope_SCOPE_NAMESPACED
	isObject := !recursive && !strings.HasSuffix(key, "/")
	switch {
	case recursive && len(segments) == 0:
		return extent{}, nil
	case recursive && len(segments) == 1 && inNamespaces:
		return extent{namespace: segments[0]}, nil
	case isObject && len(segments) == 1 && outsideNamespaces:
		return extent{name: segments[0]}, nil
	case isObject && len(segments) == 2 && inNamespaces:
		return extent{namespace: segments[0], name: segments[1]}, nil
	}
	return l.nowhere(), nil
}

func (l keyLayout) nowhere() extent {
	if l.scope == stowagev1.Scope_SCOPE_CLUSTER {
		return extent{name: "none", barren: true}
	}
	return extent{namespace: "none", name: "none", barren: true}
}

func (l keyLayout) object(key string) (extent, error) {
	at, err := l.extent(key, false)
	if at.barren {
		return extent{}, fmt.Errorf("invalid key %q: no object of a resource with %s can have it", key, l.scope)
	}
	return at, err
}

// scopeOf learns the scope from a sample's key, since a registry does not tell its storage.
func scopeOf(resourcePrefix string, keyFunc func(runtime.Object) (string, error), sample runtime.Object) (stowagev1.Scope, error) {
	metadata, err := meta.Accessor(sample)
	if err != nil {
		return 0, err
	}
	metadata.SetNamespace("namespace")
	metadata.SetName("name")
	key, err := keyFunc(sample)
	if err != nil {
		return 0, fmt.Errorf("making a sample key: %w", err)
	}
	prefix := strings.Trim(resourcePrefix, "/")
	switch strings.TrimPrefix(key, "/") {
	case prefix + "/namespace/name":
		return stowagev1.Scope_SCOPE_NAMESPACED, nil
	case prefix + "/name":
		return stowagev1.Scope_SCOPE_CLUSTER, nil
	}
	return 0, fmt.Errorf("its KeyFunc makes keys like %q, and stowage needs /%s/[namespace/]name", key, prefix)
}
