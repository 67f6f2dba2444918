package etcdapi

// Where the suite's pods are kept, and the hooks that depend on that.

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/apiserver/pkg/storage/etcd3"

	"stowage.dev/go/internal/servers"
	"stowage.dev/go/stowagev1"
)

const (
	// The suite's keys start with /pods, so under stowage's default prefix they are that resource's.
	prefix = "/registry"
	// One test takes a revision from a list of /second, and expects it to be that of the pods too.
	neighbour = "second"
)

type layout string

const (
	embedded layout = "embedded"
	onEtcd   layout = "etcd"
	// The default cluster is embedded, and the pods are in an etcd.
	secondCluster layout = "second-cluster"
	// As secondCluster, but the pods got there by a move, so their revisions have an offset.
	moved layout = "moved"
	// No stowage at all: what fails here is a fault of these tests.
	direct layout = "direct"
)

func chosenLayouts() (layouts []layout) {
	for name := range strings.SplitSeq(cmp.Or(os.Getenv("STOWAGE_TEST_LAYOUTS"), "embedded,second-cluster"), ",") {
		layouts = append(layouts, layout(name))
	}
	return layouts
}

func (l layout) isOutsideDefaultCluster() bool { return l == secondCluster || l == moved }

// site is a running layout.
type site struct {
	layout   layout
	endpoint string
	// For the hooks, whose calls a test must not count as the store's.
	etcd    *clientv3.Client
	stowage *grpc.ClientConn
}

func startSite(t *testing.T, l layout, etcdFlags ...string) *site {
	s := &site{layout: l}
	serve := func(flags ...string) {
		server, endpoint := servers.StartEtcdListener(t, flags...)
		s.stowage, s.endpoint = server.Dial(t), endpoint
	}
	routes := filepath.Join(t.TempDir(), "routes.yaml")
	switch l {
	case direct:
		s.endpoint = servers.Etcd(t, etcdFlags...)
	case embedded:
		serve()
	case onEtcd:
		serve("--etcd-servers", servers.Etcd(t, etcdFlags...))
	case secondCluster:
		writeRoutes(t, routes, servers.Etcd(t, etcdFlags...), "other")
		serve("-c", routes)
	case moved:
		other := servers.Etcd(t, etcdFlags...)
		writeRoutes(t, routes, other, "main")
		serve("-c", routes)
		s.place(t)
		writeRoutes(t, routes, other, "other")
		s.awaitPlacements(t) // An empty resource moves by itself.
	default:
		t.Fatalf("there is no layout %q", l)
	}
	s.place(t)
	if l != direct {
		s.awaitPlacements(t)
	}
	return s
}

func writeRoutes(t *testing.T, path, etcd, cluster string) {
	text := fmt.Sprintf(`apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters: [{name: main, embedded: {}}, {name: other, etcd: {servers: [%q]}}]
default: {cluster: main}
overrides: [{resource: pods, cluster: %s}, {resource: %s, cluster: %[2]s}]
`, etcd, cluster, neighbour)
	require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}

// place makes the first use of each resource, whose records take revisions that the suite does not expect.
func (s *site) place(t *testing.T) {
	s.etcd = servers.EtcdClient(t, s.endpoint)
	for _, resource := range []string{"pods", neighbour} {
		_, err := s.etcd.Get(t.Context(), prefix+"/"+resource+"/", clientv3.WithPrefix())
		require.NoError(t, err)
	}
}

// awaitPlacements shows that the keys are a resource's, and do not just pass to the default cluster as other keys do.
func (s *site) awaitPlacements(t *testing.T) {
	want := "default"
	if s.layout.isOutsideDefaultCluster() {
		want = "other"
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		answer, err := stowagev1.NewAdminClient(s.stowage).ListPlacements(t.Context(), &stowagev1.ListPlacementsRequest{})
		require.NoError(c, err)
		clusters := map[string]string{}
		for _, placement := range answer.Placements {
			if placement.State == stowagev1.PlacementState_PLACEMENT_STATE_SERVING {
				clusters[placement.Resource] = placement.GetPlace().GetCluster()
			}
		}
		require.Equal(c, []string{want, want}, []string{clusters["pods"], clusters[neighbour]}, "%v", answer)
	}, patience, 5*poll)
}

// increaseRV takes one revision of the pods' cluster, and changes no pod.
func (s *site) increaseRV(ctx context.Context, t *testing.T) {
	_, err := s.etcd.Put(ctx, prefix+"/"+neighbour+"/bump", "")
	require.NoError(t, err)
}

// compact drops the history before a version, announces that in compact_rev_key, and takes one revision.
func (s *site) compact(ctx context.Context, t *testing.T, version string) {
	if s.layout.isOutsideDefaultCluster() {
		// kube-apiserver's compactor reaches only the default cluster. stowage compacts the others.
		request := &stowagev1.CompactRequest{Resource: "pods", ResourceVersion: version}
		_, err := stowagev1.NewAdminClient(s.stowage).Compact(ctx, request)
		require.NoError(t, err)
		_, err = s.etcd.Put(ctx, "compact_rev_key", version)
		require.NoError(t, err)
		return
	}
	revision, err := strconv.ParseInt(version, 10, 64)
	require.NoError(t, err)
	_, _, compacted, err := etcd3.Compact(ctx, s.etcd, 0, revision)
	require.NoError(t, err)
	require.Equal(t, revision, compacted)
}
