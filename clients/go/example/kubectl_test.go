package main

import (
	"bufio"
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"stowage.dev/go/internal/servers"
)

func TestKubectlManagesWidgetsThroughTheAdapter(t *testing.T) {
	manageWidgets(t, backend{stowage: servers.StartStowage(t).Target}, "[+]stowage ok")
}

func TestKubectlManagesWidgetsThroughTheEtcdListener(t *testing.T) {
	_, endpoint := servers.StartEtcdListener(t)
	manageWidgets(t, backend{etcdServers: endpoint}, "[+]etcd-readiness ok")
}

func manageWidgets(t *testing.T, to backend, readiness string) {
	program := servers.Program(t, "STOWAGE_TEST_KUBECTL")
	folder := t.TempDir()
	kubeconfig := filepath.Join(folder, "kubeconfig")
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, to, kubeconfig) }()
	defer func() {
		cancel()
		require.NoError(t, <-ended)
	}()
	kubectl := func(arguments string) *exec.Cmd {
		own := []string{"--kubeconfig", kubeconfig, "--cache-dir", folder}
		return exec.CommandContext(ctx, program, append(own, strings.Fields(arguments)...)...)
	}
	require.Eventually(t, func() bool { return len(ended) > 0 || kubectl("get --raw /readyz").Run() == nil }, time.Minute, 200*time.Millisecond)
	require.Empty(t, ended, "the server ended")

	for _, step := range []struct{ command, shows string }{
		{"get --raw /readyz?verbose", readiness},
		{"api-resources", "widgets"},
		{"apply -f widget.yaml", "first created"},
		{"apply -f widget.yaml", "first unchanged"},
		{"create -f widget.yaml", "AlreadyExists"},
		{"apply --server-side -n other -f widget.yaml", "serverside-applied"},
		{"get widgets -A --chunk-size=1 -o jsonpath={..namespace}", "default other"},
		{"get widgets -l colour=blue", "No resources found"},
		{"get widgets -l colour=red", "first"},
		{`patch widget first --type=merge -p {"spec":{"size":-1}}`, "must not be negative"},
		{`patch widget first --type=merge -p {"spec":{"size":2}}`, "first patched"},
		{"get widget first -o jsonpath=size={.spec.size}", "size=2"},
		{"delete widget first -n other", "deleted"},
		{"get widget first -n other", "NotFound"},
		{"get --raw /apis --token=wrong", "logged in"},
	} {
		output, _ := kubectl(step.command).CombinedOutput()
		require.Contains(t, string(output), step.shows, "kubectl %s", step.command)
	}

	watch := kubectl("get widgets -w -l colour=red --output-watch-events --no-headers")
	output, err := watch.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, watch.Start())
	defer func() { _, _ = watch.Process.Kill(), watch.Wait() }()
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan())
	require.Regexp(t, "^ADDED +first", lines.Text())
	require.NoError(t, kubectl("label widget first --overwrite colour=blue").Run())
	require.True(t, lines.Scan())
	require.Regexp(t, "^DELETED +first", lines.Text())
}
