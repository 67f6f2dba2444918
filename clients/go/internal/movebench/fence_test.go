package movebench

// What the fence adds to a write. stowage cannot write without it, so its transaction is sent to etcd in both forms.

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"stowage.dev/go/stowagev1"
)

const rounds = 2000

// fenceCost has an item for each round in each list.
type fenceCost struct{ bare, fenced, stowage times }

func measureFence(b *testing.B, etcd *clientv3.Client, storage stowagev1.StorageClient) (cost fenceCost) {
	// After a write there is a fence, even if the objects had not been adopted yet.
	require.NoError(b, scale(b.Context(), storage, 0, 2))
	fenceKey := "/registry/_stowage/fences" + strings.TrimSuffix(directory, "/")
	fence, err := etcd.Get(b.Context(), fenceKey)
	require.NoError(b, err)
	require.Len(b, fence.Kvs, 1)

	const scratch = "/registry/" + group + "/scratch/" + namespace + "/w-000000"
	value, revision := object(0), int64(0)
	// As `transaction` in src/backend/etcd/kv.rs.
	swap := func(isFenced bool) {
		compares := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(scratch), "=", revision)}
		otherwise := []clientv3.Op{clientv3.OpGet(scratch)}
		if isFenced {
			compares = append(compares, clientv3.Compare(clientv3.ModRevision(fenceKey), "=", fence.Kvs[0].ModRevision))
			otherwise = append(otherwise, clientv3.OpGet(fenceKey, clientv3.WithKeysOnly()))
		}
		answer, err := etcd.Txn(b.Context()).If(compares...).Then(clientv3.OpPut(scratch, value)).Else(otherwise...).Commit()
		require.NoError(b, err)
		require.True(b, answer.Succeeded)
		revision = answer.Header.Revision
	}
	write := func() { require.NoError(b, scale(b.Context(), storage, rand.IntN(objects), rand.Int32())) }
	turns := []func(){
		func() { cost.bare = append(cost.bare, timed(func() { swap(false) })) },
		func() { cost.fenced = append(cost.fenced, timed(func() { swap(true) })) },
		func() { cost.stowage = append(cost.stowage, timed(write)) },
	}
	for range rounds {
		// Each call pays for some of what the one before left to do.
		for _, turn := range rand.Perm(len(turns)) {
			turns[turn]()
		}
	}
	return cost
}

func (c fenceCost) print() {
	var added times
	for round := range rounds {
		added = append(added, c.fenced[round]-c.bare[round])
	}
	slices.Sort(added)
	percent := func(rank int) float64 { return 100 * ms(added[rank]) / ms(c.stowage.median()) }
	// The ranks that enclose the true median 95 times in 100.
	middle, margin := rounds/2, int(math.Ceil(0.98*math.Sqrt(rounds)))
	row("Median of %d rounds | | Target | ", rounds)
	fmt.Println("|---|--:|--:|--:|")
	row("Transaction without the fence | %.3f ms | | ", ms(c.bare.median()))
	row("Transaction with it | %.3f ms | | ", ms(c.fenced.median()))
	row("Difference within a round | %.3f ms | | ", ms(added[middle]))
	row("Write through stowage | %.3f ms | | ", ms(c.stowage.median()))
	row("The fence's share of that, and its 95%% interval | %.1f%% (%.1f to %.1f) | < 5%% | %s",
		percent(middle), percent(middle-margin), percent(middle+margin), verdict(percent(middle) < 5))
}
