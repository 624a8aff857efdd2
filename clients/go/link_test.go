//go:build unix

package halfhalt

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"halfhalt.example/halfhalt/internal/testbed"
)

func connect(t *testing.T, options Options) (*Client, *logs) {
	l := &logs{}
	options.Logger = slog.New(l)
	c, err := Connect(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c, l
}

func flush(t *testing.T, c *Client) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return c.Flush(ctx)
}

func eventsStream(t *testing.T, conn *nats.Conn) jetstream.Stream {
	js, _ := jetstream.New(conn)
	stream, err := js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"halfhalt.events.>"}})
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

// storedSeqs lists the numbers of the stored events.
func storedSeqs(t *testing.T, stream jetstream.Stream) (seqs []int) {
	for n := range stream.CachedInfo().State.LastSeq {
		message, err := stream.GetMsg(t.Context(), n+1)
		var b batch
		if err != nil || json.Unmarshal(message.Data, &b) != nil {
			t.Fatal(err)
		}
		for _, e := range b.Events {
			if e.Seq > 0 {
				seqs = append(seqs, e.Seq)
			}
		}
	}
	return seqs
}

func TestEventsOutlastAnAbsentFrozenAndKilledBroker(t *testing.T) {
	t.Parallel()
	broker := testbed.NewBroker(t)
	c, logs := connect(t, Options{URL: broker.URL})
	Execute(t.Context(), c, Execution{}, func(ctx context.Context) (any, error) {
		work := func() {
			for range 50 {
				equal(t, call(ctx, Tool{Name: "t", Args: strings.Repeat("x", 10_000)}), nil)
			}
		}
		work()
		testbed.Until(t, "a warning", func() bool { return strings.Contains(strings.Join(logs.take(), ""), "cannot reach NATS") })
		broker.Start()
		testbed.Until(t, "a warning", func() bool { return strings.Contains(strings.Join(logs.take(), ""), "start `halfhalt serve`") })
		eventsStream(t, broker.Connect())
		equal(t, flush(t, c), nil)
		broker.Command.Process.Signal(syscall.SIGSTOP)
		work()
		short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		equal(t, c.Flush(short) != nil, true)
		broker.Kill()
		work()
		broker.Start()
		return nil, nil
	})
	equal(t, flush(t, c), nil)
	seqs := storedSeqs(t, eventsStream(t, broker.Connect()))
	equal(t, len(seqs), 302)
	for i, seq := range seqs {
		equal(t, seq, i+1)
	}
}

func TestCloseGivesUpOnAFrozenBroker(t *testing.T) {
	t.Parallel()
	broker := testbed.NewBroker(t).Start()
	eventsStream(t, broker.Connect())
	c, _ := connect(t, Options{URL: broker.URL})
	work := func(ctx context.Context) (any, error) { return strings.Repeat("x", maxString), nil }
	Execute(t.Context(), c, Execution{}, work)
	equal(t, flush(t, c), nil)
	broker.Command.Process.Signal(syscall.SIGSTOP)
	for range 300 {
		Execute(t.Context(), c, Execution{}, work)
	}
	equal(t, c.Close() != nil, true)
}

func TestAConfinedUserFromTheEnvironment(t *testing.T) {
	config := filepath.Join(t.TempDir(), "nats.conf")
	os.WriteFile(config, []byte(`
max_payload: 8192
authorization { users: [
	{user: admin, password: a}
	{user: agent, password: b, permissions: {
		publish: ["halfhalt.events.*.team-a.*"]
		subscribe: ["halfhalt.commands.team-a.*", "_INBOX.halfhalt.team-a.>"]
	}}
]}`), 0o600)
	broker := testbed.NewBroker(t, "-c", config).Start()
	admin := broker.Connect(nats.UserInfo("admin", "a"))
	eventsStream(t, admin)
	t.Setenv("NATS_URL", broker.URL)
	t.Setenv("NATS_USER", "agent")
	t.Setenv("NATS_PASSWORD", "b")
	t.Setenv("HALFHALT_NAMESPACE", "team-a")
	t.Setenv("HALFHALT_CAPTURE", "full")
	c, logs := connect(t, Options{})
	_, err := Execute(t.Context(), c, Execution{ID: "run-2"}, func(ctx context.Context) (string, error) {
		equal(t, flush(t, c), nil)
		equal(t, logs.take(), nil)

		// What the broker can never take is dropped, and does not hold up the rest.
		Current(ctx).Progress(strings.Repeat("x", 10_000))
		testbed.Until(t, "the drop", func() bool { return c.Dropped() == 1 })

		cancel := strings.ReplaceAll(string(golden(t, "commands/cancel")), ".default.", ".team-a.")
		admin.Publish("halfhalt.commands.team-a."+c.emitter, []byte(cancel))
		return hang(ctx)
	})
	equal[error](t, err, &Cancelled{Reason: "maintenance", By: "c42"})
	equal(t, flush(t, c), nil)
	equal(t, storedSeqs(t, eventsStream(t, admin)), []int{1, 3})
}

func TestABadAddressIsLoggedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{"nats://user:hunter2@127.0.0.1:port", "user:hunter2@127.0.0.1:port"} {
		_, logs := connect(t, Options{URL: url})
		testbed.Until(t, "a warning", func() bool {
			text := strings.Join(logs.take(), "")
			equal(t, strings.Contains(text, "hunter2"), false)
			return text != ""
		})
	}
}

func TestEachConnectionAsksWhatIsInForce(t *testing.T) {
	t.Parallel()
	broker := testbed.NewBroker(t).Start()
	js, _ := jetstream.New(broker.Connect())
	js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "HALFHALT_EVENTS", Subjects: []string{"halfhalt.events.>"}})
	joins := func() uint64 {
		conn := broker.Connect()
		defer conn.Close()
		js, _ := jetstream.New(conn)
		if stream, err := js.Stream(t.Context(), "HALFHALT_EVENTS"); err == nil {
			return stream.CachedInfo().State.Msgs
		}
		return 0
	}
	connect(t, Options{URL: broker.URL})
	testbed.Until(t, "the first", func() bool { return joins() == 1 })
	broker.Kill()
	broker.Start()
	testbed.Until(t, "the second", func() bool { return joins() == 2 })
}
