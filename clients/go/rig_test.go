package halfhalt

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"halfhalt.example/halfhalt/internal/testbed"
)

func TestMain(m *testing.M) {
	testbed.CleanEnvironment()
	os.Exit(m.Run())
}

type object = map[string]any

// rig is a client on a simulated clock, with a broker that is a slice.
type rig struct {
	*testing.T
	client *Client
	logs   *logs
	mu     sync.Mutex
	sent   []object // events, each with its "subject" added
}

func withRig(t *testing.T, hooks Hooks, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		g := &rig{T: t, logs: &logs{}}
		g.client, _ = newClient(Options{Hooks: hooks, Logger: slog.New(g.logs)})
		g.client.queue = newQueue(g.client.life, "emitter-1", g.store)
		go g.client.announce()
		defer g.client.Close()
		test(g)
		equal(t, g.logs.take(), nil)
	})
}

func (g *rig) store(_ context.Context, subject, _ string, data []byte) error {
	var b struct{ Events []object }
	err := json.Unmarshal(data, &b)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range b.Events {
		e["subject"] = subject
		g.sent = append(g.sent, e)
	}
	return err
}

// events gives those of one type, or all.
func (g *rig) events(kind string) (events []object) {
	if err := g.client.Flush(context.Background()); err != nil {
		g.Fatal(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range g.sent {
		if kind == "" || e["type"] == kind {
			events = append(events, e)
		}
	}
	return events
}

func column(events []object, key string) (values []any) {
	for _, e := range events {
		values = append(values, e[key])
	}
	return values
}

// deliver gives the status of the receipt.
func (g *rig) deliver(data []byte) any {
	g.Helper()
	before := len(g.events("receipt"))
	g.client.receive(data)
	receipts := g.events("receipt")
	if len(receipts) == before {
		return nil
	}
	return receipts[before]["status"]
}

// command sends one to the execution, or with "" to the whole process.
func (g *rig) command(executionID, id, action string, fields object) any {
	g.Helper()
	command := object{"id": id, "action": action, "target": object{"execution_id": executionID}}
	for key, value := range fields {
		command[key] = value
	}
	data, _ := json.Marshal(object{"v": 1, "reply": processSubject("default", "0"), "command": command})
	return g.deliver(data)
}

func (g *rig) run(ctx context.Context, e Execution, body func(context.Context)) error {
	_, err := Execute(ctx, g.client, e, func(ctx context.Context) (string, error) {
		body(ctx)
		return "done", nil
	})
	return err
}

// in runs body as the execution "run-2" of the agent "researcher", which is whom the golden files address.
func (g *rig) in(body func(context.Context)) error {
	return g.run(context.Background(), Execution{ID: "run-2", Agent: "researcher"}, body)
}

func call(ctx context.Context, tool Tool) error {
	_, err := Call(ctx, tool, func(context.Context) (string, error) { return "ok", nil })
	return err
}

func hang(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

// timed gives the simulated time that f takes, without the queue's lingering.
func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began).Round(time.Second)
}

func reason(err error) string {
	if refusal, ok := err.(*Refusal); ok {
		return refusal.Reason
	}
	return ""
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func golden(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join(testbed.Root(), "tests/golden/wire/v1", name+".json"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// logs keeps warnings and errors. A test that leaves one untaken fails.
type logs struct {
	slog.Handler
	mu    sync.Mutex
	lines []string
}

func (l *logs) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (l *logs) Handle(_ context.Context, record slog.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := record.Message
	record.Attrs(func(a slog.Attr) bool { line += " " + a.String(); return true })
	l.lines = append(l.lines, line)
	return nil
}

func (l *logs) take() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.lines = l.lines, nil
	return lines
}
