//go:build unix

package halfhalt

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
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
