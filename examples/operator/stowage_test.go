package operator

import (
	"bufio"
	"cmp"
	"io"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// startStowage gives the test a control plane of its own, with the CRDs in crds/.
func startStowage(t *testing.T) *rest.Config {
	t.Helper()
	server := exec.Command(cmp.Or(os.Getenv("STOWAGE"), "stowage"), "serve", "--standalone",
		"--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")
	log, err := server.StderrPipe()
	if err = cmp.Or(err, server.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })

	serving := regexp.MustCompile(`HTTP API on ([\d.:]+)`)
	for lines := bufio.NewScanner(log); lines.Scan(); t.Log(lines.Text()) {
		if found := serving.FindStringSubmatch(lines.Text()); found != nil {
			go io.Copy(io.Discard, log)
			environment := envtest.Environment{
				UseExistingCluster: ptr.To(true),
				Config:             &rest.Config{Host: "http://" + found[1], QPS: -1},
				CRDDirectoryPaths:  []string{"crds"},
			}
			config, err := environment.Start()
			if err != nil {
				t.Fatal(err)
			}
			return config
		}
	}
	t.Fatal("stowage did not start")
	return nil
}
