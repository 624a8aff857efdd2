package gomicro_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"halfhalt.example/halfhalt"
	"halfhalt.example/halfhalt/gomicro"
	"halfhalt.example/halfhalt/internal/testbed"
)

type object = map[string]any

func TestMain(m *testing.M) {
	testbed.CleanEnvironment()
	os.Exit(m.Run())
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func connect(t *testing.T, options halfhalt.Options) *halfhalt.Client {
	client, err := halfhalt.Connect(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func TestHooksSeeEachOutcomeAndResultsPassUnchanged(t *testing.T) {
	t.Setenv("HALFHALT_DISABLED", "1")
	guarded := func(reason string) toolResult {
		result := failed(toolCall{}, "no")
		result.Refused = reason
		return result
	}
	script := []toolResult{
		returned(toolCall{}, "fine"),
		{Value: object{"error": "down", "attempts": 3}, Attempts: 3},
		{Content: `{"error":"bad"}`},
		guarded("loop"),
		guarded("approval"),
	}
	var seen []string
	note := func(hook string) func(context.Context, halfhalt.Event) {
		return func(_ context.Context, e halfhalt.Event) {
			equal(t, []string{e.ExecutionID, e.ParentID, e.CorrelationID, e.Agent, e.ToolName}, []string{"run", "top", "request", "researcher", "t"})
			seen = append(seen, fmt.Sprintf("%s %s step=%d attempt=%d %v %s", hook, e.ToolCallID, e.Step, e.Attempt, e.Err, e.Refused))
		}
	}
	client := connect(t, halfhalt.Options{Hooks: halfhalt.Hooks{
		OnRetry:       func(ctx context.Context, e halfhalt.Event) error { note("retry")(ctx, e); return nil },
		AfterToolCall: note("after"),
		OnFailure:     note("failure"),
	}})
	agent := newAgent(func(results []toolResult) *toolCall {
		if len(results) == len(script) {
			equal(t, results, script)
			return nil
		}
		return &toolCall{Name: "t", Input: object{"n": len(results)}}
	}, func(_ context.Context, call toolCall) toolResult { return script[call.Input["n"].(int)] }, gomicro.WrapTool)

	reply, err := halfhalt.Execute(t.Context(), client, halfhalt.Execution{ID: "top", CorrelationID: "request"}, func(ctx context.Context) (*response, error) {
		return gomicro.Ask(ctx, client, agent, "go", halfhalt.Execution{ID: "run"})
	})
	equal(t, []any{reply, err}, []any{&response{"done"}, nil})
	equal(t, seen, []string{
		"after call-1 step=1 attempt=1 <nil> ",
		"retry call-2 step=2 attempt=2 <nil> ",
		"retry call-2 step=2 attempt=3 <nil> ",
		"after call-2 step=2 attempt=3 down ",
		"failure call-2 step=2 attempt=3 down ",
		"after call-3 step=3 attempt=1 bad ",
		"failure call-3 step=3 attempt=1 bad ",
		"after call-4 step=4 attempt=1 no blocked",
		"after call-5 step=5 attempt=1 no deferred",
	})

	seen = nil
	_, err = agent.Ask(t.Context(), "outside a run")
	equal(t, []any{err, seen}, []any{nil, []string(nil)})
}

func TestAResultWithoutTheNewerFieldsCanBeRefused(t *testing.T) {
	t.Setenv("HALFHALT_DISABLED", "1")
	type oldResult struct{ ID, Content string }
	handler := gomicro.WrapTool(func(context.Context, toolCall) oldResult { t.Error("it ran"); return oldResult{} })
	client := connect(t, halfhalt.Options{Hooks: halfhalt.Hooks{
		BeforeToolCall: func(context.Context, halfhalt.Event) error { return errors.New("not now") },
	}})
	result, _ := halfhalt.Execute(t.Context(), client, halfhalt.Execution{}, func(ctx context.Context) (oldResult, error) {
		return handler(ctx, toolCall{ID: "c1", Name: "t"}), nil
	})
	equal(t, result, oldResult{"c1", `{"error":"not now"}`})
}

func TestWithTheDaemon(t *testing.T) {
	daemon := testbed.StartDaemon(t)
	ask := func(t *testing.T, id string, hooks halfhalt.Hooks, m model, tools toolHandler) error {
		client := connect(t, halfhalt.Options{URL: daemon.URL, Hooks: hooks})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := gomicro.Ask(ctx, client, newAgent(m, tools, gomicro.WrapTool), "Find it.", halfhalt.Execution{ID: id})
		return err
	}
	search := func() *toolCall {
		time.Sleep(30 * time.Millisecond)
		return &toolCall{Name: "search", Input: object{"query": "release notes"}}
	}
	nothing := func(_ context.Context, call toolCall) toolResult { return returned(call, "No results.") }
	nudged := func(r toolResult) bool { return strings.Contains(r.Content, "\n\n") }

	t.Run("a loop is nudged, blocked and cancelled", func(t *testing.T) {
		var results []toolResult
		var loops, ran atomic.Int32
		hooks := halfhalt.Hooks{OnLoopDetected: func(f halfhalt.Finding) {
			equal(t, []string{f.ExecutionID, f.ToolName}, []string{"stubborn", "search"})
			loops.Add(1)
		}}
		err := ask(t, "stubborn", hooks, func(r []toolResult) *toolCall { results = r; return search() },
			func(ctx context.Context, call toolCall) toolResult { ran.Add(1); return nothing(ctx, call) })

		if _, ok := errors.AsType[*halfhalt.Cancelled](err); !ok {
			t.Fatalf("got %v", err)
		}
		nudge := slices.IndexFunc(results, nudged)
		block := slices.IndexFunc(results, func(r toolResult) bool { return r.Refused == "blocked" })
		if nudge < 0 || block < nudge || int(ran.Load()) != block {
			t.Fatalf("nudged at %d, blocked at %d, ran %d times", nudge, block, ran.Load())
		}
		value := results[nudge].Value.(object)
		equal(t, results[nudge].Content, fmt.Sprint(value["result"], "\n\n", value["halfhalt"]))
		testbed.Until(t, "receipts and findings", func() bool { return len(daemon.Applied("stubborn")) >= 3 && loops.Load() >= 3 })
		// The cancel may be the daemon's, or the agent's own.
		equal(t, daemon.Applied("stubborn")[:3], []string{"nudge", "block", "wrap_up"})
	})

	t.Run("an agent that heeds its nudge finishes", func(t *testing.T) {
		err := ask(t, "heedful", halfhalt.Hooks{}, func(results []toolResult) *toolCall {
			if slices.ContainsFunc(results, nudged) {
				return nil
			}
			return search()
		}, nothing)
		equal(t, err, nil)
	})

	t.Run("an operator pauses, throttles and cancels a working agent", func(t *testing.T) {
		var began, ran atomic.Int32
		var refused atomic.Value
		done := make(chan error, 1)
		hooks := halfhalt.Hooks{
			BeforeToolCall: func(context.Context, halfhalt.Event) error { began.Add(1); return nil },
			AfterToolCall:  func(_ context.Context, e halfhalt.Event) { refused.Store(e.Refused) },
		}
		go func() {
			done <- ask(t, "worker", hooks, func(results []toolResult) *toolCall {
				time.Sleep(30 * time.Millisecond)
				return &toolCall{Name: "read", Input: object{"page": len(results)}}
			}, func(_ context.Context, call toolCall) toolResult {
				return returned(call, fmt.Sprint("the text of page ", ran.Add(1)))
			})
		}()
		works := func() {
			from := ran.Load()
			testbed.Until(t, "more calls", func() bool { return ran.Load() > from+5 })
		}
		// A call that has begun since the command, and has not run, stands at the gate.
		stands := func() {
			testbed.Until(t, "a call at the gate", func() bool {
				count := ran.Load()
				time.Sleep(300 * time.Millisecond)
				return ran.Load() == count && began.Load() == count+1
			})
		}
		works()
		daemon.Order(t, "pause", object{"execution_id": "worker"})
		stands()
		daemon.Order(t, "resume", object{"execution_id": "worker"})
		works()
		throttle := daemon.Order(t, "throttle", object{"dependency": "read", "rate": 0.05})
		stands()
		daemon.Order(t, "release", object{"command_id": throttle})
		works()
		daemon.Order(t, "pause", object{"agent": "researcher"})
		stands()
		id := daemon.Order(t, "cancel", object{"execution_id": "worker", "reason": "wrong input"})

		equal[error](t, <-done, &halfhalt.Cancelled{Reason: "wrong input", By: id})
		equal(t, refused.Load(), "cancelled")
		for _, record := range daemon.Records() {
			if record.RootID == "worker" && record.Type == "finding" {
				t.Errorf("good work gave the finding %+v", record.Finding)
			}
		}
	})
}
