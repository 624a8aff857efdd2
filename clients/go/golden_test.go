package halfhalt

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestGoldenSubjects(t *testing.T) {
	var vectors []map[string]string
	if err := json.Unmarshal(golden(t, "subjects"), &vectors); err != nil || len(vectors) == 0 {
		t.Fatal(err)
	}
	for _, v := range vectors {
		equal(t, eventsSubject(v["namespace"], name(v["root_execution_id"])), v["subject"])
	}
}

func TestGoldenEventsAreSpeltAlike(t *testing.T) {
	data := golden(t, "raw/every_event")
	var read batch
	var want, got struct{ Events []object }
	if err := errors.Join(json.Unmarshal(data, &read), json.Unmarshal(data, &want)); err != nil {
		t.Fatal(err)
	}
	again, _ := json.Marshal(read)
	_ = json.Unmarshal(again, &got)
	heartbeat := want.Events[len(want.Events)-1]
	delete(heartbeat["executions"].([]any)[0].(object), "loop_lag") // Go has no event loop
	equal(t, got, want)
}

func TestGoldenFindingsReachTheHooks(t *testing.T) {
	for _, kind := range []string{"loop_detected", "stall_detected", "retry_storm_detected", "budget_exceeded", "finding"} {
		var all, loops []Finding
		hooks := Hooks{
			OnFinding:      func(f Finding) { all = append(all, f) },
			OnLoopDetected: func(f Finding) { loops = append(loops, f) },
		}
		withRig(t, hooks, func(g *rig) {
			g.in(func(context.Context) {
				equal[any](g, g.deliver(golden(g, "findings/"+kind)), applied)
				equal[any](g, g.deliver(golden(g, "findings/"+kind)), applied)
			})
			synctest.Wait()
			if len(all) != 1 || all[0].Type != kind || (len(loops) == 1) != (kind == "loop_detected") {
				g.Fatalf("%s gave %+v and %+v", kind, all, loops)
			}
			if kind == "loop_detected" {
				equal(g, loops[0], Finding{
					ID: "5f1d3c0a9b7e2468", Type: kind, Kind: "repeat", Message: "`search` was called 4 times with the same result.",
					Score: 4.5, Threshold: 3.5, ExecutionID: "run-2", ParentID: "run-1", CorrelationID: "request-7",
					Agent: "researcher", Step: 4, ToolName: "search", Attempts: 4, Duration: linger,
				})
			}
		})
	}
}

func TestGoldenCommandsAreObeyed(t *testing.T) {
	search := Tool{Name: "search", CallID: "call-1", Args: object{"query": "a"}, Dependency: "search-api"}
	other := Tool{Name: "search", Args: object{"query": "b"}}
	type deliver func(name string)
	for name, test := range map[string]func(context.Context, *rig, deliver){
		"nudge": func(ctx context.Context, g *rig, deliver deliver) {
			deliver("nudge")
			equal(g, Current(ctx).Nudges(), []string{"`search` was called 4 times. Try something else."})
		},
		"block": func(ctx context.Context, g *rig, deliver deliver) {
			call(ctx, search)
			deliver("block")
			again := search
			again.CallID = "call-2"
			equal[error](g, call(ctx, again), &Refusal{Reason: Blocked, Text: "`search` was called 4 times. Try something else."})
			equal(g, call(ctx, other), nil)
			time.Sleep(300 * time.Second)
			equal(g, call(ctx, again), nil)
			equal(g, column(g.events("tool_failed"), "refused"), []any{"blocked"})
		},
		"block a tool": func(ctx context.Context, g *rig, deliver deliver) {
			deliver("block_tool")
			equal(g, reason(call(ctx, other)), Blocked)
			equal(g, call(ctx, Tool{Name: "read"}), nil)
			g.run(ctx, Execution{Agent: "writer"}, func(ctx context.Context) { equal(g, call(ctx, other), nil) })
			g.run(ctx, Execution{Agent: "researcher"}, func(ctx context.Context) { equal(g, reason(call(ctx, other)), Blocked) })
		},
		"rate and release": func(ctx context.Context, g *rig, deliver deliver) {
			thrice := func() { call(ctx, search); call(ctx, search); call(ctx, search) }
			deliver("throttle_rate")
			equal(g, timed(thrice), 4*time.Second)
			equal(g, timed(func() { call(ctx, other) }), 0)
			deliver("release")
			equal(g, timed(thrice), 0)
		},
		"cool-down": func(ctx context.Context, g *rig, deliver deliver) {
			deliver("throttle_cool_down")
			if waited := timed(func() { call(ctx, search) }); waited < 7*time.Second || waited > 9*time.Second {
				g.Errorf("waited %v", waited)
			}
			equal(g, column(g.events("waiting"), "on"), []any{"throttle", nil})
		},
		"interrupt": func(ctx context.Context, g *rig, deliver deliver) {
			_, err := Call(ctx, search, func(ctx context.Context) (string, error) {
				deliver("interrupt")
				return hang(ctx)
			})
			if reason(err) != Interrupted || !strings.Contains(err.Error(), "has not answered") {
				g.Errorf("got %v", err)
			}
			equal(g, call(ctx, search), nil)
			equal(g, column(g.events("tool_failed"), "refused"), []any{"interrupted"})
		},
		"pause and resume": func(ctx context.Context, g *rig, deliver deliver) {
			deliver("pause")
			time.AfterFunc(time.Minute, func() { g.client.receive(golden(g, "commands/resume")) })
			equal(g, timed(func() { equal(g, call(ctx, search), nil) }), time.Minute)
			equal(g, column(g.events("waiting"), "on"), []any{"pause", nil})
		},
		"cancel": func(ctx context.Context, g *rig, deliver deliver) {
			deliver("cancel")
			equal[error](g, call(ctx, search), &Cancelled{Reason: "maintenance", By: "c42"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Hooks{}, func(g *rig) {
				g.in(func(ctx context.Context) {
					test(ctx, g, func(name string) {
						data := golden(g, "commands/"+name)
						equal[any](g, g.deliver(data), applied)
						var d delivery
						_ = json.Unmarshal(data, &d)
						receipts := g.events("receipt")
						last := receipts[len(receipts)-1]
						executionID, _ := last["execution_id"].(string)
						equal(g, []any{last["subject"], last["id"], executionID}, []any{d.Reply, d.Command.ID, d.Command.Target.ExecutionID})
					})
				})
			})
		})
	}
}

func FuzzDelivery(f *testing.F) {
	for _, name := range []string{"block", "throttle_cool_down", "throttle_rate", "interrupt", "pause", "resume", "nudge"} {
		f.Add(golden(f, "commands/"+name))
	}
	f.Add([]byte(`{"v":1,"reply":"halfhalt.events.0.default.process","command":{"action":"throttle","rate":1e-300,"duration":1e300}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		withRig(t, Hooks{}, func(g *rig) {
			g.in(func(ctx context.Context) {
				g.client.receive(data)
				ctx, cancel := context.WithTimeout(ctx, time.Hour)
				defer cancel()
				call(ctx, Tool{Name: "search", CallID: "call-1"})
			})
			equal(g, len(g.events("execution_ended")), 1)
		})
	})
}
