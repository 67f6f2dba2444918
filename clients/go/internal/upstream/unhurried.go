package upstream

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// Unhurried is a store whose Create outlasts its deadline, which a busy disk would miss.
type Unhurried struct{ storage.Interface }

func (s Unhurried) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	return s.Interface.Create(context.WithoutCancel(ctx), key, object, out, ttl)
}
