//go:build unix

package halfhalt

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"halfhalt.example/halfhalt/internal/testbed"
)

// Loops and an operator's commands are tested with the daemon in gomicro.
func TestWithTheDaemon(t *testing.T) {
	t.Parallel()
	daemon := testbed.StartDaemon(t)
	run := func(name string, test func(*testing.T, *Client, context.Context)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, logs := connect(t, Options{URL: daemon.URL, Namespace: name})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			Execute(ctx, c, Execution{ID: name}, func(ctx context.Context) (any, error) {
				test(t, c, ctx)
				return nil, nil
			})
			equal(t, flush(t, c), nil)
			equal(t, logs.take(), nil)
		})
	}

	run("a-hung-call-is-interrupted", func(t *testing.T, _ *Client, ctx context.Context) {
		_, err := Call(ctx, Tool{Name: "fetch", Deadline: time.Second}, hang)
		equal(t, reason(err), Interrupted)
		equal(t, call(ctx, Tool{Name: "other"}), nil)
	})

	run("a-retry-storm-is-throttled", func(t *testing.T, _ *Client, ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, 50*time.Second)
		defer cancel()
		Call(ctx, Tool{Name: "fetch"}, func(ctx context.Context) (any, error) {
			testbed.Until(t, "a wait at the gate", func() bool {
				began := time.Now()
				return Retry(ctx, Attempt{Err: &httpError{503}}) != nil || time.Since(began) > 2*time.Second
			})
			return nil, nil
		})
		testbed.Until(t, "the receipt", func() bool { return slices.Contains(daemon.Applied(Current(ctx).ID()), "throttle") })
	})

	run("partial-content-is-no-loop", func(t *testing.T, c *Client, ctx context.Context) {
		type cursor struct{ row int } // every one looks the same from outside
		for row := range 12 {
			Call(ctx, Tool{Name: "next"}, func(context.Context) (cursor, error) { return cursor{row}, nil })
		}
		equal(t, flush(t, c), nil)
		daemon.Order(t, "nudge", object{"namespace": c.namespace, "text": "all is read"})
		equal(t, Current(ctx).Nudges(), []string{"all is read"})
	})

	run("nudge-receipts", func(t *testing.T, c *Client, ctx context.Context) {
		equal(t, flush(t, c), nil)
		daemon.Order(t, "nudge", object{"namespace": c.namespace, "text": "try the index"})
		equal(t, daemon.Applied(Current(ctx).ID()), nil)
		equal(t, step(ctx, nil), []string{"try the index"})
		testbed.Until(t, "the second receipt", func() bool { return slices.Contains(daemon.Applied(Current(ctx).ID()), "nudge") })
	})

	for _, capture := range []Capture{CaptureNone, CapturePreview, CaptureFull} {
		t.Run("loops-at-"+string(capture), func(t *testing.T) {
			t.Parallel()
			c, _ := connect(t, Options{URL: daemon.URL, Namespace: string(capture), Capture: capture})
			page := strings.Repeat("a line of the page\n", 20)
			fetch := func(ctx context.Context, token, result string) error {
				tool := Tool{Name: "fetch", Args: object{"url": "https://example.com/?sig=" + token}}
				_, err := Call(ctx, tool, func(context.Context) (string, error) { return result, nil })
				return err
			}
			for _, healthy := range []func(context.Context, string) error{
				func(ctx context.Context, n string) error { return fetch(ctx, "FAKE"+n, page) },
				func(ctx context.Context, n string) error { return fetch(ctx, "FAKE", page+"token=FAKE"+n) },
			} {
				Execute(t.Context(), c, Execution{}, func(ctx context.Context) (any, error) {
					for n := range 30 {
						equal(t, healthy(ctx, strconv.Itoa(n)), nil)
					}
					equal(t, flush(t, c), nil)
					daemon.Order(t, "nudge", object{"namespace": c.namespace, "execution_id": Current(ctx).ID(), "text": "all is read"})
					equal(t, Current(ctx).Nudges(), []string{"all is read"})
					return nil, nil
				})
			}
			_, err := Execute(t.Context(), c, Execution{}, func(ctx context.Context) (any, error) {
				testbed.Until(t, "the cancel", func() bool {
					return errors.Is(fetch(ctx, "FAKE", page+time.Now().Format(time.RFC3339Nano)), context.Canceled)
				})
				return nil, nil
			})
			equal(t, errors.Is(err, context.Canceled), true)
		})
	}

	run("a-new-process-learns-what-is-in-force", func(t *testing.T, c *Client, _ context.Context) {
		daemon.Order(t, "pause", object{"namespace": c.namespace})
		other, _ := connect(t, Options{URL: daemon.URL, Namespace: c.namespace})
		testbed.Until(t, "the pause, with no run to ask for it", func() bool {
			other.mu.Lock()
			defer other.mu.Unlock()
			return len(other.holds) == 1
		})
	})

	run("a-cancel-reaches-a-python-child", func(t *testing.T, c *Client, ctx context.Context) {
		headers, _ := json.Marshal(Inject(ctx))
		child := exec.CommandContext(t.Context(), testbed.Program(t, ".venv/bin", "python"), "-c", pythonChild, string(headers))
		child.Env = append(child.Environ(), "NATS_URL="+daemon.URL, "HALFHALT_NAMESPACE="+c.namespace)
		output, _ := child.StdoutPipe()
		if err := child.Start(); err != nil {
			t.Fatal(err)
		}
		var pythons map[string]string
		if err := json.NewDecoder(output).Decode(&pythons); err != nil {
			t.Fatal(err)
		}
		// Its child in turn is a Go run that shares nothing with this one but the broker.
		other, _ := connect(t, Options{URL: daemon.URL, Namespace: c.namespace})
		limit, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := Execute(limit, other, Execution{Parent: pythons}, func(grandchild context.Context) (string, error) {
			equal(t, []any{Current(grandchild).rootID, Current(grandchild).depth}, []any{Current(ctx).ID(), 2})
			daemon.Control(t, "cancel", object{"namespace": c.namespace, "execution_id": Current(ctx).ID(), "reason": "enough"})
			return hang(grandchild)
		})
		if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "enough") {
			t.Errorf("got %v", err)
		}
		equal(t, child.Wait(), nil)
	})
}

const pythonChild = `
import asyncio, json, sys
import halfhalt

async def main():
    async with halfhalt.execution("child", parent=json.loads(sys.argv[1])):
        print(json.dumps(halfhalt.inject()), flush=True)
        await asyncio.sleep(60)

halfhalt.connect()
try:
    asyncio.run(main())
except halfhalt.ExecutionCancelled:
    sys.exit(0)
sys.exit(1)
`
