package halfhalt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type httpError struct{ status int }

func (e *httpError) Error() string             { return fmt.Sprint("status ", e.status) }
func (e *httpError) StatusCode() int           { return e.status }
func (e *httpError) RetryAfter() time.Duration { return 3 * time.Second }

func step(ctx context.Context, err error) (nudges []string) {
	Step(ctx, Model{Name: "small"}, func(_ context.Context, given []string) (Reply, error) {
		nudges = given
		return Reply{Text: "hello", InputTokens: 7, Cost: math.NaN()}, err
	})
	return nudges
}

func TestEventsComeInOrderWithTheirIDs(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.run(g.Context(), Execution{ID: "top", Prompt: "go", CorrelationID: "request"}, func(ctx context.Context) {
			step(ctx, nil)
			Call(ctx, Tool{Name: "delegate", CallID: "c1"}, func(ctx context.Context) (any, error) {
				return nil, g.run(ctx, Execution{ID: "child"}, func(context.Context) {})
			})
		})
		events := g.events("")
		equal(g, column(events, "type"), []any{
			"execution_started", "step_started", "step_completed", "tool_started",
			"execution_started", "execution_ended", "tool_completed", "execution_ended",
		})
		for i, e := range events {
			equal(g, []any{e["seq"], e["root_execution_id"], e["correlation_id"], e["subject"]},
				[]any{float64(i + 1), "top", "request", eventsSubject("default", "top")})
		}
		equal(g, []any{events[0]["prompt"], events[2]["input_tokens"], events[3]["step"], events[3]["tool_call_id"]}, []any{"go", 7.0, 1.0, "c1"})
		equal(g, []any{events[4]["parent_execution_id"], events[4]["depth"], events[7]["response"]}, []any{"top", 1.0, "done"})
		equal(g, len(g.client.runs)+len(g.client.trees), 0)
	})
}

func TestEveryExitPathEndsOnce(t *testing.T) {
	for name, path := range map[string]struct {
		exit        func(ctx context.Context, hostCancel func()) error
		status      string
		by, refused any
	}{
		"error":       {func(context.Context, func()) error { return fs.ErrNotExist }, "error", nil, nil},
		"nil pointer": {func(context.Context, func()) error { return (*httpError)(nil) }, "error", nil, nil},
		"panic":       {func(context.Context, func()) error { panic("mine") }, "error", nil, nil},
		"goexit":      {func(context.Context, func()) error { runtime.Goexit(); return nil }, "error", nil, nil},
		"timeout":     {func(ctx context.Context, _ func()) error { <-ctx.Done(); return ctx.Err() }, "error", nil, nil},
		"host":        {func(ctx context.Context, cancel func()) error { cancel(); return ctx.Err() }, "cancelled", nil, "cancelled"},
		"own cancel":  {func(ctx context.Context, _ func()) error { Current(ctx).Cancel("enough"); return ctx.Err() }, "cancelled", "agent", "cancelled"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Hooks{}, func(g *rig) {
				ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
				defer cancel()
				var wait sync.WaitGroup
				wait.Go(func() {
					defer func() { equal(g, recover() == "mine", name == "panic") }()
					Execute(ctx, g.client, Execution{}, func(ctx context.Context) (any, error) {
						return Call(ctx, Tool{Name: "t"}, func(ctx context.Context) (any, error) { return nil, path.exit(ctx, cancel) })
					})
				})
				wait.Wait()
				events := g.events("")
				equal(g, column(events, "type"), []any{"execution_started", "tool_started", "tool_failed", "execution_ended"})
				equal(g, []any{events[2]["refused"], events[3]["status"], events[3]["cancelled_by"]}, []any{path.refused, path.status, path.by})
			})
		})
	}
}

func TestACallThatOutlivesItsRunEndsBeforeIt(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			go Call(context.WithoutCancel(ctx), Tool{Name: "t"}, func(context.Context) (int, error) { time.Sleep(time.Second); return 1, nil })
			synctest.Wait()
		})
		time.Sleep(time.Minute)
		equal(g, column(g.events(""), "type"), []any{"execution_started", "tool_started", "tool_failed", "execution_ended"})
	})
}

func TestParallelRunsAndCallsDoNotMix(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		var runs sync.WaitGroup
		for range 20 {
			runs.Go(func() {
				g.run(g.Context(), Execution{}, func(ctx context.Context) {
					var calls sync.WaitGroup
					for range 10 {
						calls.Go(func() {
							Call(ctx, Tool{Name: "t", CallID: "same"}, func(ctx context.Context) (string, error) {
								time.Sleep(time.Second)
								return Current(ctx).ID(), nil
							})
						})
					}
					calls.Wait()
				})
			})
		}
		runs.Wait()
		seq, ids := map[any]float64{}, map[[2]any]bool{}
		for _, e := range g.events("") {
			seq[e["subject"]]++
			equal[any](g, e["seq"], seq[e["subject"]])
			if e["type"] == "tool_completed" {
				equal(g, e["result"], e["execution_id"])
				ids[[2]any{e["execution_id"], e["tool_call_id"]}] = true
			}
		}
		equal(g, len(ids), 200)
	})
}

func TestHooksSeeTheRealCall(t *testing.T) {
	var names []string
	var seen []Event
	note := func(name string) func(context.Context, Event) {
		return func(_ context.Context, e Event) { names, seen = append(names, name), append(seen, e) }
	}
	hooks := Hooks{
		BeforeToolCall: func(ctx context.Context, e Event) error { note("before")(ctx, e); return nil },
		OnRetry:        func(ctx context.Context, e Event) error { note("retry")(ctx, e); return nil },
		AfterToolCall:  note("after"),
		OnFailure:      note("failure"),
	}
	withRig(t, hooks, func(g *rig) {
		busy := fmt.Errorf("fetching: %w", &httpError{503})
		g.run(g.Context(), Execution{ID: "top", CorrelationID: "request"}, func(ctx context.Context) {
			g.run(ctx, Execution{ID: "child", Agent: "a"}, func(ctx context.Context) {
				step(ctx, nil)
				step(ctx, nil)
				_, err := Call(ctx, Tool{Name: "fetch", CallID: "c1", Args: 7}, func(ctx context.Context) (any, error) {
					time.Sleep(time.Second)
					equal(g, Retry(ctx, Attempt{Err: busy, Delay: time.Second}), nil)
					time.Sleep(time.Second)
					return nil, busy
				})
				equal(g, err == busy, true)
			})
		})
		equal(g, names, []string{"before", "retry", "after", "failure"})
		want := Event{ExecutionID: "child", ParentID: "top", CorrelationID: "request", Agent: "a", Step: 2, ToolName: "fetch", ToolCallID: "c1", Attempt: 1, Args: 7}
		equal(g, seen[0], want)
		want.Attempt, want.Duration, want.Err = 2, time.Second, busy
		equal(g, seen[1], want)
		want.Duration = 2 * time.Second
		equal(g, seen[2:], []Event{want, want})
		for _, e := range append(g.events("retry"), g.events("tool_failed")...) {
			equal(g, []any{e["attempt"], e["tool_call_id"], e["error"], e["error_type"], e["status_code"], e["retry_after"]},
				[]any{2.0, "c1", "fetching: status 503", "halfhalt.httpError", 503.0, 3.0})
		}
	})
}

func TestAHookMayRefuseAndMayPanic(t *testing.T) {
	var after []string
	hooks := Hooks{
		BeforeToolCall: func(_ context.Context, e Event) error {
			if e.ToolName == "rm" {
				return errors.New("not here")
			}
			panic("oops")
		},
		AfterToolCall: func(_ context.Context, e Event) { after = append(after, e.Refused) },
		OnRetry:       func(context.Context, Event) error { return errors.New("no more") },
		OnFailure:     func(_ context.Context, e Event) { t.Errorf("a refusal is no failure: %+v", e) },
	}
	withRig(t, hooks, func(g *rig) {
		g.in(func(ctx context.Context) {
			_, err := Call(ctx, Tool{Name: "rm"}, func(context.Context) (any, error) { g.Error("it ran"); return nil, nil })
			equal[error](g, err, &Refusal{Reason: Blocked, Text: "not here"})
			equal(g, call(ctx, Tool{Name: "ls"}), nil)
			equal(g, reason(Retry(ctx, Attempt{})), Blocked)
		})
		equal(g, after, []string{"blocked", ""})
		equal(g, g.logs.take(), []string{"halfhalt: a hook panicked panic=oops"})
	})
}

func TestAParentCrossesProcessesAsHeaders(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		var headers map[string]string
		g.run(g.Context(), Execution{ID: "a b+é\r\n", SessionID: "s"}, func(ctx context.Context) { headers = Inject(ctx) })
		equal(g, headers["halfhalt-parent"], "a%20b%2B%C3%A9%0D%0A")
		g.run(g.Context(), Execution{ID: "a b+é", SessionID: "s"}, func(ctx context.Context) { headers = Inject(ctx) })
		shouted := map[string]string{}
		for key, value := range headers {
			shouted[strings.ToUpper(key)] = value
		}
		g.run(g.Context(), Execution{ID: "here", Parent: shouted}, func(context.Context) {})
		headers["halfhalt-namespace"], headers["halfhalt-cancelled"] = "other", "c1"
		equal(g, g.run(g.Context(), Execution{ID: "linked", Parent: headers}, func(context.Context) {}), nil)
		headers["halfhalt-namespace"] = "default"
		err := g.run(g.Context(), Execution{ID: "late", Parent: headers}, func(context.Context) { g.Error("it ran") })
		equal(g, errors.Is(err, context.Canceled), true)

		roots := map[any][]any{}
		for _, e := range g.events("execution_started") {
			roots[e["execution_id"]] = []any{e["parent_execution_id"], e["root_execution_id"], e["session_id"]}
		}
		equal(g, roots["here"], []any{"a b+é", "a b+é", "s"})
		equal(g, roots["linked"], []any{"a b+é", "linked", "s"})
	})
}

func TestNamesAreMadeToFit(t *testing.T) {
	long := strings.Repeat("é", 300)
	if a, b := name(long+"a"), name(long+"b"); a == b || len([]rune(a)) != maxNameChars {
		t.Errorf("got %q and %q", a, b)
	}
	withRig(t, Hooks{}, func(g *rig) {
		many := map[string]string{}
		for i := range 100 {
			many[fmt.Sprint(i)] = long
		}
		g.run(g.Context(), Execution{ID: "\xff", Labels: many}, func(context.Context) {})
		e := g.events("")[0]
		equal[any](g, e["subject"], eventsSubject("default", e["root_execution_id"].(string)))
		equal(g, len(e["labels"].(object)), maxLabels)
	})
}

func TestWithoutAClientOrARunTheWorkIsOnlyDone(t *testing.T) {
	got, err := Execute(t.Context(), nil, Execution{}, func(ctx context.Context) (int, error) {
		Current(ctx).Progress("a")
		Current(ctx).Cancel("a")
		Current(ctx).WaitFor(func() { step(ctx, nil) })
		return Call(ctx, Tool{}, func(ctx context.Context) (int, error) { return 7, Retry(ctx, Attempt{}) })
	})
	equal(t, []any{got, err}, []any{7, nil})
}

func TestSettingsComeFromTheEnvironment(t *testing.T) {
	t.Setenv("HALFHALT_DISABLED", "1")
	t.Setenv("HALFHALT_NAMESPACE", "a.b")
	if _, err := Connect(Options{}); err == nil || !strings.Contains(err.Error(), `bad namespace "a.b"`) {
		t.Errorf("got %v", err)
	}
	calls := 0
	c, _ := Connect(Options{Namespace: "a", Hooks: Hooks{AfterToolCall: func(context.Context, Event) { calls++ }}})
	_, err := Execute(t.Context(), c, Execution{}, func(ctx context.Context) (any, error) { return nil, call(ctx, Tool{}) })
	equal(t, []any{err, calls, c.queue == nil, c.Close()}, []any{nil, 1, true, nil})
}
