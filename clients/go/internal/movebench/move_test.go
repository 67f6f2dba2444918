// Package movebench measures a move between two etcds. scripts/bench-move runs it.
package movebench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"stowage.dev/go/internal/servers"
	"stowage.dev/go/stowagev1"
)

const (
	objects   = 100_000
	crd       = "../../../../benches/cost/crd.yaml"
	group     = "bench.example.com"
	resource  = "workloads." + group
	namespace = "shop"
	directory = "/registry/" + group + "/workloads/"
	// Keys in one transaction, and in one page, of a plain copy.
	batch, page = 100, 1000
	// The load goes on after the move, while the replica finds the new place and fills its cache again.
	aftermath = 3 * time.Second
)

func BenchmarkMove(b *testing.B) {
	first, second := servers.DurableEtcd(b), servers.DurableEtcd(b)
	source := servers.EtcdClient(b, first)
	fill(b, source)
	routes := servers.NewRoutes(b, first, second, group)
	mover := servers.StartStowage(b, "-c", routes.Path, "-c", crd).Dial(b)
	replica := servers.StartStowage(b, "-c", routes.Path, "-c", crd).Dial(b)
	storage := stowagev1.NewStorageClient(replica)
	// A watch starts only once the cache is full, as it is for a resource in use.
	watch, err := storage.Watch(b.Context(), &stowagev1.WatchRequest{Resource: resource, Namespace: namespace, Name: name(0)})
	require.NoError(b, err)
	_, err = watch.Recv()
	require.NoError(b, err)

	fence := measureFence(b, source, storage)

	routes.Want(b, "second")
	servers.AwaitPendingMove(b, mover, resource)
	servers.AwaitPendingMove(b, replica, resource)
	var moved *stowagev1.MoveResponse
	var moving, copying time.Duration
	third := servers.EtcdClient(b, servers.DurableEtcd(b))
	besideCopy := underLoad(b, storage, func() { copying = timed(func() { copyPlainly(b, source, third) }) })
	besideMove := underLoad(b, storage, func() {
		moving = timed(func() { moved = servers.Move(b, mover, &stowagev1.MoveRequest{Resource: resource}) })
		time.Sleep(aftermath)
	})
	require.Equal(b, stowagev1.MoveStep_MOVE_STEP_MOVED, moved.GetStep())
	for _, target := range []*clientv3.Client{third, servers.EtcdClient(b, second)} {
		found, err := target.Get(b.Context(), directory, clientv3.WithPrefix(), clientv3.WithCountOnly())
		require.NoError(b, err)
		require.EqualValues(b, objects, found.Count)
	}

	row("%d objects of %d bytes | Move | Plain copy | Target | ", objects, len(object(0)))
	fmt.Println("|---|--:|--:|--:|--:|")
	row("Time | %.1f s | %.1f s | | ", moving.Seconds(), copying.Seconds())
	row("Objects a second | %.0f | %.0f | | ", objects/moving.Seconds(), objects/copying.Seconds())
	row("As a ratio to the plain copy | %.2f | 1 | | ", copying.Seconds()/moving.Seconds())
	pause := moved.WritePause.AsDuration()
	row("Write pause, as the server reports it | %.0f ms | | < 1 s | %s", ms(pause), verdict(pause < time.Second))
	slowest := besideMove.writes.slowest()
	row("Slowest write | %.0f ms | %.0f ms | < 1 s | %s", ms(slowest), ms(besideCopy.writes.slowest()), verdict(slowest < time.Second))
	row("Median write | %.1f ms | %.1f ms | | ", ms(besideMove.writes.median()), ms(besideCopy.writes.median()))
	row("Slowest read | %.0f ms | %.0f ms | | ", ms(besideMove.reads.slowest()), ms(besideCopy.reads.slowest()))
	row("Writes, none failed or lost | %d | %d | | ", len(besideMove.writes), len(besideCopy.writes))
	row("Reads, none failed | %d | %d | | ", len(besideMove.reads), len(besideCopy.reads))
	fmt.Println()
	fence.print()
}

func name(index int) string { return fmt.Sprintf("w-%06d", index) }

func key(index int) string { return directory + namespace + "/" + name(index) }

// object has the bytes that kube-apiserver would store.
func object(index int) string {
	var settings, containers []string
	for n := range 16 {
		settings = append(settings, fmt.Sprintf(`"SETTING_%02d":"value-%06d-%02d"`, n, index, n))
	}
	for _, container := range []string{"app", "proxy"} {
		containers = append(containers, fmt.Sprintf(`{"args":["--instance=%06d","--log-format=json","--listen=:8080"],"env":{%s},`+
			`"image":"images.example.com/shop/%[3]s:1.0.0","limits":{"cpu":2,"memory":"512Mi"},"name":%[3]q}`,
			index, strings.Join(settings, ","), container))
	}
	return fmt.Sprintf(`{"apiVersion":"%s/v1","kind":"Workload","metadata":{"annotations":{"example.com/note":%q},`+
		`"creationTimestamp":"2025-01-01T00:00:00Z","generation":1,"labels":{"app":"shop","tier":"backend"},"name":%q,`+
		`"namespace":%q,"uid":"00000000-0000-4000-8000-%012d"},"spec":{"containers":[%s],"replicas":1,"strategy":"Rolling"}}`+"\n",
		group, strings.Repeat("Owned by the checkout service. ", 10), name(index), namespace, index, strings.Join(containers, ","))
}

// fill writes past stowage, which then adopts the objects.
func fill(b *testing.B, etcd *clientv3.Client) {
	var writers errgroup.Group
	writers.SetLimit(4)
	for start := 0; start < objects; start += batch {
		writers.Go(func() error {
			var puts []clientv3.Op
			for index := start; index < start+batch; index++ {
				puts = append(puts, clientv3.OpPut(key(index), object(index)))
			}
			_, err := etcd.Txn(b.Context()).Then(puts...).Commit()
			return err
		})
	}
	require.NoError(b, writers.Wait())
}

// copyPlainly copies one snapshot, and neither follows changes nor verifies anything.
func copyPlainly(b *testing.B, from, to *clientv3.Client) {
	end := clientv3.WithRange(clientv3.GetPrefixRangeEnd(directory))
	for start, revision, more := directory, int64(0), true; more; {
		found, err := from.Get(b.Context(), start, end, clientv3.WithLimit(page), clientv3.WithRev(revision))
		require.NoError(b, err)
		for entries := range slices.Chunk(found.Kvs, batch) {
			var puts []clientv3.Op
			for _, entry := range entries {
				puts = append(puts, clientv3.OpPut(string(entry.Key), string(entry.Value)))
				start = string(entry.Key) + "\x00"
			}
			_, err := to.Txn(b.Context()).Then(puts...).Commit()
			require.NoError(b, err)
		}
		revision, more = cmp.Or(revision, found.Header.Revision), found.More
	}
}

func row(format string, values ...any) {
	fmt.Println("|", strings.TrimSpace(fmt.Sprintf(format, values...)), "|")
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
