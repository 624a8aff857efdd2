// Package testbed runs a real nats-server and the real daemon for tests, on loopback.
package testbed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// Root is the repository's top folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../../../..")
}

// CleanEnvironment keeps a developer's own broker and settings out of the tests.
func CleanEnvironment() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NATS_") || strings.HasPrefix(name, "HALFHALT_") {
			os.Unsetenv(name)
		}
	}
}

// Until polls for a condition. The limit is generous: it is no measure of speed.
func Until(t testing.TB, what string, check func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !check(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// Program finds a tool that `make test-go` installs.
func Program(t testing.TB, folder, name string) string {
	for _, candidate := range []string{filepath.Join(Root(), folder, name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("needs %s: run `make test-go` in the repository's top folder", name)
	return ""
}

func start(t testing.TB, program string, arguments ...string) *exec.Cmd {
	var output bytes.Buffer
	command := exec.Command(program, arguments...)
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		if t.Failed() {
			t.Logf("%s:\n%s", filepath.Base(program), &output)
		}
	})
	return command
}

// Broker is a nats-server that a test can kill and start again.
type Broker struct {
	URL       string
	Command   *exec.Cmd
	t         testing.TB
	address   string
	arguments []string
}

// NewBroker picks an address, and starts nothing yet.
func NewBroker(t testing.TB, arguments ...string) *Broker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	address := listener.Addr().(*net.TCPAddr)
	arguments = append(arguments, "-js", "-a", "127.0.0.1", "-p", strconv.Itoa(address.Port), "-sd", t.TempDir())
	return &Broker{URL: "nats://" + address.String(), t: t, address: address.String(), arguments: arguments}
}

func (b *Broker) Start() *Broker {
	b.Command = start(b.t, Program(b.t, ".tools/bin", "nats-server"), b.arguments...)
	Until(b.t, "nats-server", func() bool {
		conn, err := net.Dial("tcp", b.address)
		return err == nil && conn.Close() == nil
	})
	return b
}

func (b *Broker) Kill() {
	_ = b.Command.Process.Kill()
	_ = b.Command.Wait()
}

// Connect gives a plain connection that closes with the test.
func (b *Broker) Connect(options ...nats.Option) *nats.Conn {
	conn, err := nats.Connect(b.URL, options...)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(conn.Close)
	return conn
}

// Record is as much of an audit record as the tests read.
type Record struct {
	Type, Action, Status string
	CommandID            string `json:"command_id"`
	RootID               string `json:"root_execution_id"`
	Interim              bool   // how an order that is only accepted is stored
	Finding              struct{ Type, Kind string }
}

// Daemon is `halfhalt serve` on a broker of its own, and an operator's view of it.
type Daemon struct {
	URL     string
	conn    *nats.Conn
	mu      sync.Mutex
	records []Record
}

// StartDaemon returns once the daemon reads every partition.
func StartDaemon(t testing.TB) *Daemon {
	broker := NewBroker(t).Start()
	d := &Daemon{URL: broker.URL, conn: broker.Connect()}
	_, err := d.conn.Subscribe("halfhalt.audit.>", func(message *nats.Msg) {
		var stored struct{ Body Record }
		if json.Unmarshal(message.Data, &stored) == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.records = append(d.records, stored.Body)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	web := NewBroker(t).address // only for a free port
	start(t, Program(t, ".venv/bin", "halfhalt"), "serve", "-s", broker.URL, "--http", web, "--tick", "200ms")
	Until(t, "the daemon", func() bool {
		response, err := http.Get("http://" + web + "/-/ready")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return d
}

// Control publishes an operator's message, and gives the id of its command.
func (d *Daemon) Control(t testing.TB, action string, message map[string]any) string {
	t.Helper()
	data, _ := json.Marshal(message)
	reply, err := d.conn.Request("halfhalt.control."+action, data, time.Minute)
	var ack struct{ Seq int }
	if err != nil || json.Unmarshal(reply.Data, &ack) != nil || ack.Seq == 0 {
		t.Fatalf("%s was not stored: %v", action, err)
	}
	return fmt.Sprint("c", ack.Seq)
}

// Order is Control, and waits until an agent has applied or accepted the command.
func (d *Daemon) Order(t testing.TB, action string, message map[string]any) string {
	t.Helper()
	id := d.Control(t, action, message)
	Until(t, "the receipt for "+action, func() bool {
		return slices.ContainsFunc(d.Records(), func(r Record) bool {
			return r.CommandID == id && (r.Status == "applied" || r.Interim)
		})
	})
	return id
}

func (d *Daemon) Records() []Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.records)
}

// Applied lists the actions that one tree's agents have applied, in order.
func (d *Daemon) Applied(rootID string) (actions []string) {
	for _, r := range d.Records() {
		if r.RootID == rootID && r.Status == "applied" {
			actions = append(actions, r.Action)
		}
	}
	return actions
}
