package movebench

// The steady load, and the times of its calls.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"stowage.dev/go/stowagev1"
)

const (
	// There are this many writers, and as many readers.
	clients                     = 4
	writeInterval, readInterval = 40 * time.Millisecond, 20 * time.Millisecond
)

type times []time.Duration

func (t times) slowest() time.Duration { return slices.Max(t) }

func (t times) median() time.Duration { return slices.Sorted(slices.Values(t))[len(t)/2] }

func ms(duration time.Duration) float64 { return duration.Seconds() * 1000 }

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

type load struct{ writes, reads times }

// underLoad fails if a call does, or if a write cannot be read back afterwards.
func underLoad(b *testing.B, storage stowagev1.StorageClient, work func()) load {
	running, stop := context.WithCancel(b.Context())
	defer stop()
	var all errgroup.Group
	var writes, reads [clients]times
	var written [clients]map[int]int32
	for client := range clients {
		written[client] = map[int]int32{}
		all.Go(func() (err error) {
			writes[client], err = repeat(running, writeInterval, func() error {
				// No two writers share an object, so each knows what it must hold.
				index, replicas := rand.IntN(objects/clients)*clients+client, rand.Int32()
				written[client][index] = replicas
				return scale(b.Context(), storage, index, replicas)
			})
			return err
		})
		all.Go(func() (err error) {
			reads[client], err = repeat(running, readInterval, func() error {
				_, err := get(b.Context(), storage, rand.IntN(objects))
				return err
			})
			return err
		})
	}
	work()
	stop()
	require.NoError(b, all.Wait())
	for _, last := range written {
		for index, replicas := range last {
			text, err := get(b.Context(), storage, index)
			require.NoError(b, err)
			require.Contains(b, text, fmt.Sprintf(`"replicas":%d,`, replicas), "a write is lost")
		}
	}
	return load{slices.Concat(writes[:]...), slices.Concat(reads[:]...)}
}

func repeat(running context.Context, interval time.Duration, call func() error) (taken times, err error) {
	// Clients that tick together would wait for each other.
	time.Sleep(rand.N(interval))
	for ticks := time.Tick(interval); err == nil && running.Err() == nil; <-ticks {
		taken = append(taken, timed(func() { err = call() }))
	}
	return taken, err
}

func scale(ctx context.Context, storage stowagev1.StorageClient, index int, replicas int32) error {
	patch := &stowagev1.Document{Body: &stowagev1.Document_Json{Json: fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas)}}
	_, err := storage.GuaranteedUpdate(ctx, &stowagev1.GuaranteedUpdateRequest{
		Resource: resource, Namespace: namespace, Name: name(index),
		Change: &stowagev1.GuaranteedUpdateRequest_MergePatch{MergePatch: patch},
	})
	return err
}

func get(ctx context.Context, storage stowagev1.StorageClient, index int) (string, error) {
	found, err := storage.Get(ctx, &stowagev1.GetRequest{Resource: resource, Namespace: namespace, Name: name(index)})
	return found.GetObject().GetJson(), err
}
