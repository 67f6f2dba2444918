// Package servers starts the programs that the tests need, each on files and ports of its own.
package servers

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Program is the path in an environment variable. Without it the test is skipped, which fails in CI.
func Program(t testing.TB, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if path == "" && os.Getenv("CI") == "true" {
		t.Fatalf("CI may not skip a test: %s is unset", variable)
	}
	if path == "" {
		// Not t.Log, which is hidden when the run passes.
		fmt.Fprintf(os.Stderr, "SKIPPED %s: needs %s, which scripts/test-go sets\n", t.Name(), variable)
		t.SkipNow()
	}
	return path
}

// Process is a running program, which ends with its test.
type Process struct {
	command *exec.Cmd
	output  bytes.Buffer
	exited  chan struct{}
}

// Start runs a program, and shows its output if the test fails.
func Start(t testing.TB, program string, arguments ...string) *Process {
	t.Helper()
	process := &Process{command: exec.Command(program, arguments...), exited: make(chan struct{})}
	process.command.Stdout, process.command.Stderr = &process.output, &process.output
	if err := process.command.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = process.command.Wait()
		close(process.exited)
	}()
	t.Cleanup(func() {
		process.Stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%s said:\n%s", filepath.Base(program), &process.output)
		}
	})
	return process
}

// Stop sends a signal and waits for the end.
func (p *Process) Stop(signal os.Signal) {
	_ = p.command.Process.Signal(signal)
	<-p.exited
}

// Await waits until ready is true, and returns false if the process ends or a minute passes first.
func (p *Process) Await(ready func() bool) bool {
	for timeout := time.After(time.Minute); !ready(); {
		select {
		case <-p.exited:
			return false
		case <-timeout:
			return false
		case <-time.After(25 * time.Millisecond):
		}
	}
	return true
}

// FreeAddress is a loopback address that nothing listens on just now.
func FreeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// Folder has a short path, which a Unix socket needs.
func Folder(t testing.TB) string {
	folder, err := os.MkdirTemp("", "stowage-go-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

// Etcd starts an empty etcd, which does not wait for its disk, and returns its URL.
func Etcd(t testing.TB, flags ...string) string {
	t.Helper()
	return startEtcd(t, append([]string{"--unsafe-no-fsync=true"}, flags...)...)
}

// DurableEtcd is an Etcd that waits for its disk.
func DurableEtcd(t testing.TB) string {
	t.Helper()
	return startEtcd(t, "--unsafe-no-fsync=false")
}

func startEtcd(t testing.TB, flags ...string) string {
	t.Helper()
	program := Program(t, "STOWAGE_TEST_ETCD")
	// Another process may take a port before etcd does.
	for range 3 {
		url, peer := "http://"+FreeAddress(t), "http://"+FreeAddress(t)
		process := Start(t, program, append([]string{"--data-dir", Folder(t), "--log-level=error",
			"--heartbeat-interval=20", "--election-timeout=100",
			"--listen-client-urls", url, "--advertise-client-urls", url,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer}, flags...)...)
		if process.Await(func() bool { return answers(url + "/health") }) {
			return url
		}
	}
	t.Fatal("etcd did not start")
	return ""
}

func answers(url string) bool {
	response, err := (&http.Client{Timeout: time.Second}).Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Stowage is a server on a Unix socket.
type Stowage struct {
	Target    string
	socket    string
	arguments []string
	process   *Process
}

// StartStowage starts a server, which is embedded unless the flags name an etcd.
func StartStowage(t testing.TB, flags ...string) *Stowage {
	t.Helper()
	folder := Folder(t)
	socket := filepath.Join(folder, "socket")
	server := &Stowage{Target: "unix:" + socket, socket: socket}
	server.arguments = append([]string{"serve", "--listen", server.Target, "--data-dir", folder}, flags...)
	server.start(t)
	return server
}

// StartEtcdListener starts a server that also serves etcd's API, and returns that endpoint.
func StartEtcdListener(t testing.TB, flags ...string) (*Stowage, string) {
	t.Helper()
	socket := filepath.Join(Folder(t), "etcd")
	server := StartStowage(t, append([]string{"--etcd-listen", "unix:" + socket}, flags...)...)
	server.await(t, socket)
	return server, "unix://" + socket
}

// Restart ends the server with a signal, and starts it again on the same data.
func (s *Stowage) Restart(t testing.TB, signal os.Signal) {
	t.Helper()
	s.process.Stop(signal)
	s.start(t)
}

func (s *Stowage) start(t testing.TB) {
	t.Helper()
	s.process = Start(t, Program(t, "STOWAGE_TEST_SERVER"), s.arguments...)
	s.await(t, s.socket)
}

func (s *Stowage) await(t testing.TB, socket string) {
	t.Helper()
	listens := func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	}
	if !s.process.Await(listens) {
		t.Fatal("stowage did not start")
	}
}
