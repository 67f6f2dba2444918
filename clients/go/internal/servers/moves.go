package servers

// A resource that is moved between two etcds.

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"stowage.dev/go/stowagev1"
)

// EtcdClient is closed with its test.
func EtcdClient(t testing.TB, url string) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Dial gives a connection that is closed with its test.
func (s *Stowage) Dial(t testing.TB) *grpc.ClientConn {
	conn, err := grpc.NewClient(s.Target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Routes is a configuration file with the clusters "first", which is the default, and "second".
type Routes struct {
	Path                 string
	first, second, group string
}

// NewRoutes keeps an API group in the first of two etcds.
func NewRoutes(t testing.TB, first, second, group string) Routes {
	routes := Routes{filepath.Join(Folder(t), "storage.yaml"), first, second, group}
	routes.Want(t, "first")
	return routes
}

// Want says that the group should be in a cluster. Servers reload the file by themselves.
func (r Routes) Want(t testing.TB, cluster string) {
	text := fmt.Sprintf(`apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters: [{name: first, etcd: {servers: [%q]}}, {name: second, etcd: {servers: [%q]}}]
default: {cluster: first}
overrides: [{resource: "*.%s", cluster: %s}]
`, r.first, r.second, r.group, cluster)
	require.NoError(t, os.WriteFile(r.Path+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(r.Path+".new", r.Path))
}

// AwaitPendingMove waits until a server has reloaded, and finds the resource in another place than it should be.
func AwaitPendingMove(t testing.TB, conn *grpc.ClientConn, resource string) {
	t.Helper()
	require.Eventually(t, func() bool {
		route, _ := stowagev1.NewCatalogClient(conn).Explain(t.Context(), &stowagev1.ExplainRequest{Resource: resource})
		return route.GetMovePending()
	}, time.Minute, 50*time.Millisecond, "no move of %s is pending", resource)
}

// Move returns the last report of a call of Admin.Move.
func Move(t testing.TB, conn *grpc.ClientConn, request *stowagev1.MoveRequest) (last *stowagev1.MoveResponse) {
	t.Helper()
	stream, err := stowagev1.NewAdminClient(conn).Move(t.Context(), request)
	require.NoError(t, err)
	for {
		report, err := stream.Recv()
		if err == io.EOF {
			return last
		}
		require.NoError(t, err)
		last = report
	}
}
