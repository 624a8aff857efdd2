package halfhalt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestADuplicateIsAnsweredAgainAndAppliedOnce(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		nudge := func() any { return g.command("run-2", "n", "nudge", object{"text": "stop"}) }
		g.in(func(ctx context.Context) {
			equal[any](g, nudge(), applied)
			equal(g, step(ctx, errors.New("model down")), []string{"stop"})
			equal(g, step(ctx, nil), []string{"stop"})
			equal[any](g, nudge(), applied)
			equal(g, step(ctx, nil), nil)
		})
		equal[any](g, nudge(), applied)
		g.in(func(ctx context.Context) { // the same id, started again
			nudge()
			equal(g, step(ctx, nil), []string{"stop"})
		})
	})
}

func TestAStuckFindingHookHoldsUpNoCommand(t *testing.T) {
	var stuck chan struct{}
	withRig(t, Hooks{OnFinding: func(Finding) { <-stuck }}, func(g *rig) {
		stuck = make(chan struct{})
		defer close(stuck)
		g.in(func(ctx context.Context) {
			for i := range 2 * maxBacklog {
				g.client.receive(bytes.Replace(golden(g, "findings/finding"), []byte("5f1d"), fmt.Append(nil, i), 1))
			}
			g.command("run-2", "c", "cancel", nil)
			equal(g, ctx.Err(), context.Canceled)
		})
		equal(g, g.client.unheard.Load() >= maxBacklog-1, true)
	})
}

func TestReceiptsSayWhyNothingWasDone(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		c1 := object{"calls": []object{{"tool_name": "t", "tool_call_id": "c1"}}}
		equal[any](g, g.command("run-2", "a", "cancel", nil), unknown)
		equal[any](g, g.command("", "b", "cancel", nil), unsupported)
		err := g.in(func(ctx context.Context) {
			equal[any](g, g.command("run-2", "c", "dance", object{"new_field": 1}), unsupported)
			equal[any](g, g.command("run-2", "d", "block", c1), stale)
			Call(ctx, Tool{Name: "t", CallID: "c1", Kind: Write}, func(ctx context.Context) (any, error) {
				equal[any](g, g.command("run-2", "e", "interrupt", object{"calls": c1["calls"], "finding_id": "f"}), unsupported)
				equal(g, ctx.Err(), nil)
				return nil, nil
			})
			equal[any](g, g.command("run-2", "f", "interrupt", c1), stale)
		})
		equal(g, err, nil)
		equal[any](g, g.command("run-2", "g", "cancel", nil), stale)
	})
}

func TestWhatCannotBeAnsweredIsIgnored(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		cancel := `"command":{"id":"a","action":"cancel","target":{"execution_id":"run-2"}}}`
		err := g.in(func(context.Context) {
			for _, data := range []string{
				"", "null", "\x81\xa1v\x01",
				`{"v":2,"reply":"halfhalt.events.0.default.process",` + cancel,
				`{"v":1,"reply":"halfhalt.control.cancel",` + cancel,
				`{"v":1,"reply":"halfhalt.events.0.other.process",` + cancel,
				`{"v":1,"reply":"halfhalt.events.0.default.a b",` + cancel,
			} {
				equal(g, g.deliver([]byte(data)), nil)
			}
		})
		equal(g, err, nil)
	})
}

func TestAnOldVerdictIsStaleOnlyIfTheRunHasMovedOn(t *testing.T) {
	for _, test := range []struct {
		age   time.Duration
		moved bool
		want  string
	}{{11 * time.Second, true, stale}, {11 * time.Second, false, applied}, {9 * time.Second, true, applied}} {
		withRig(t, Hooks{}, func(g *rig) {
			err := g.in(func(ctx context.Context) {
				call(ctx, Tool{Name: "t"})
				asOf := g.events("tool_completed")[0]["mono"]
				time.Sleep(test.age)
				if test.moved {
					call(ctx, Tool{Name: "u"})
				}
				equal[any](g, g.command("run-2", "a", "cancel", object{"as_of": asOf}), test.want)
			})
			equal(g, err != nil, test.want == applied)
		})
	}
}

func TestACancelCutsOffCallsAndChildrenAndIsFinal(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		want := &Cancelled{Reason: "why", By: "c1"}
		err := g.in(func(ctx context.Context) {
			time.AfterFunc(time.Minute, func() { g.command("run-2", "c1", "cancel", object{"reason": "why"}) })
			g.run(ctx, Execution{}, func(ctx context.Context) {
				_, err := Call(ctx, Tool{Name: "t"}, hang)
				equal[error](g, err, want)
			})
			detached := context.WithoutCancel(ctx)
			equal[error](g, call(detached, Tool{Name: "t"}), want)
			equal[error](g, g.run(detached, Execution{}, func(context.Context) { g.Error("it ran") }), want)
		})
		time.Sleep(time.Second)
		equal[error](g, err, want)
		equal(g, column(g.events("execution_ended"), "cancelled_by"), []any{"c1", "c1", "c1"})
		equal(g, column(g.events("tool_failed"), "refused"), []any{"cancelled", "cancelled"})
	})
}

func TestAnInterruptThatComesTooLateKeepsTheResult(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			got, err := Call(ctx, Tool{Name: "t", CallID: "c1"}, func(context.Context) (int, error) {
				g.command("run-2", "a", "interrupt", object{"calls": []object{{"tool_call_id": "c1"}}})
				return 7, nil
			})
			equal(g, []any{got, err}, []any{7, nil})
		})
	})
}

func TestABlockNamesTheArgumentsAsTheyWere(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			args := object{"page": 1}
			tool := Tool{Name: "t", CallID: "always", Args: args}
			call(ctx, tool)
			args["page"] = 2
			call(ctx, tool)
			g.command("run-2", "a", "block", object{"calls": []object{{"tool_name": "t", "tool_call_id": "always", "args": 5}}})
			equal(g, call(ctx, tool), nil)
			args["page"] = 1
			equal(g, reason(call(ctx, tool)), Blocked)
			equal(g, call(ctx, Tool{Name: "u", Args: args}), nil)
		})
	})
}

func TestABlockStopsTheRetriesOfAnOpenCall(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			Call(ctx, Tool{Name: "t", CallID: "c1"}, func(ctx context.Context) (any, error) {
				equal(g, Retry(ctx, Attempt{}), nil)
				g.command("run-2", "a", "block", object{"calls": []object{{"tool_name": "t", "tool_call_id": "c1"}}})
				return nil, Retry(ctx, Attempt{})
			})
		})
		equal(g, column(g.events("retry"), "attempt"), []any{2.0, 3.0})
		equal(g, column(g.events("tool_failed"), "refused"), []any{"blocked"})
	})
}

func TestRunsShareARate(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.command("", "a", "throttle", object{"rate": 1, "duration": 100, "target": object{"dependency": "small"}})
		var runs sync.WaitGroup
		for range 10 {
			runs.Go(func() { g.run(g.Context(), Execution{}, func(ctx context.Context) { step(ctx, nil) }) })
		}
		equal(g, timed(runs.Wait), 9*time.Second)
	})
}

func TestWaitersLeaveACoolDownAtDifferentTimes(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.command("", "a", "throttle", object{"duration": 10, "jitter": 1000})
		var runs sync.WaitGroup
		for range 10 {
			runs.Go(func() { g.run(g.Context(), Execution{}, func(ctx context.Context) { step(ctx, nil) }) })
		}
		time.Sleep(11 * time.Second)
		g.in(func(ctx context.Context) { equal(g, timed(func() { call(ctx, Tool{}) }), 0) })
		runs.Wait()
		times := map[any]bool{}
		for _, e := range g.events("step_completed") {
			times[e["mono"]] = true
		}
		equal(g, len(times), 10)
	})
}

func TestAThrottleRefusesRatherThanWaitTooLong(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.command("", "a", "throttle", object{"duration": 60})
		refused := func(ctx context.Context) {
			refusal, _ := errors.AsType[*Refusal](call(ctx, Tool{Name: "t"}))
			if refusal == nil || refusal.Reason != Throttled || refusal.RetryAfter < 59*time.Second {
				g.Errorf("got %+v", refusal)
			}
		}
		g.run(g.Context(), Execution{MaxWait: 30 * time.Second}, refused)
		ctx, cancel := context.WithTimeout(g.Context(), 30*time.Second)
		defer cancel()
		g.run(ctx, Execution{}, refused)
		equal(g, column(g.events("tool_failed"), "refused"), []any{"throttled", "throttled"})
	})
}

func TestWhatEndsAPause(t *testing.T) {
	for name, test := range map[string]struct {
		after  func(g *rig, hostCancel func())
		waited time.Duration
		fails  bool
	}{
		"expiry":         {func(*rig, func()) {}, time.Hour, false},
		"release":        {func(g *rig, _ func()) { g.command("", "r", "release", object{"releases": "p"}) }, time.Minute, false},
		"other release":  {func(g *rig, _ func()) { g.command("", "r", "release", object{"releases": "q"}) }, time.Hour, false},
		"resume":         {func(g *rig, _ func()) { g.command("run-2", "r", "resume", nil) }, time.Minute, false},
		"a wider resume": {func(g *rig, _ func()) { g.command("", "r", "resume", nil) }, time.Hour, false},
		"cancel":         {func(g *rig, _ func()) { g.command("run-2", "c", "cancel", nil) }, time.Minute, true},
		"the host":       {func(_ *rig, cancel func()) { cancel() }, time.Minute, true},
		"close":          {func(g *rig, _ func()) { g.client.Close() }, time.Minute, false},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Hooks{}, func(g *rig) {
				g.in(func(ctx context.Context) {
					ctx, cancel := context.WithCancel(ctx)
					defer cancel()
					g.command("run-2", "p", "pause", object{"duration": 3600})
					time.AfterFunc(time.Minute, func() { test.after(g, cancel) })
					g.run(ctx, Execution{}, func(ctx context.Context) { // a new child is held too
						equal(g, timed(func() { equal(g, call(ctx, Tool{}) != nil, test.fails) }), test.waited)
					})
					time.Sleep(time.Second)
				})
			})
		})
	}
}

func TestAReleaseMayOvertakeItsCommand(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.command("", "r", "release", object{"releases": "p"})
		equal[any](g, g.command("", "p", "pause", nil), stale)
		g.in(func(ctx context.Context) { equal(g, timed(func() { call(ctx, Tool{}) }), 0) })
	})
}

func TestHeartbeatsCountOnlyTheRunsOwnTime(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		go g.client.beat(func(subject string, data []byte) { g.store(g.Context(), subject, "", data) })
		latest := func(after time.Duration) object {
			time.Sleep(after)
			synctest.Wait()
			beats := g.events("heartbeat")
			equal[any](g, beats[len(beats)-1]["subject"], processSubject("default", hashID("run-2")[:1]))
			return beats[len(beats)-1]["executions"].([]any)[0].(object)
		}
		g.in(func(ctx context.Context) {
			Step(ctx, Model{}, func(ctx context.Context, _ []string) (Reply, error) {
				time.Sleep(3 * time.Second)
				Current(ctx).Chunk()
				equal(g, latest(2 * time.Second)["step_silence"], 2.0)
				return Reply{}, nil
			})
			Call(ctx, Tool{Name: "t", CallID: "c1"}, func(ctx context.Context) (any, error) {
				equal[any](g, latest(10 * time.Second)["calls"], object{"c1": 10.0})
				Current(ctx).WaitFor(func() {
					beat := latest(time.Minute)
					equal(g, []any{beat["waiting"], beat["calls"]}, []any{true, object{"c1": 0.0}})
				})
				equal[any](g, latest(5 * time.Second)["calls"], object{"c1": 5.0})
				g.command("run-2", "p", "pause", object{"duration": 60})
				go func() { equal[any](g, latest(30 * time.Second)["calls"], object{"c1": 0.0}) }()
				return nil, Retry(ctx, Attempt{})
			})
		})
		count := len(g.events("heartbeat"))
		time.Sleep(time.Minute)
		equal(g, len(g.events("heartbeat")), count)
	})
}

func TestANewProcessWaitsBrieflyToLearnWhatIsInForce(t *testing.T) {
	for want, prepare := range map[time.Duration]func(*rig) context.Context{
		joinWithin: func(*rig) context.Context { return context.Background() }, // an older daemon never answers
		100 * time.Millisecond: func(g *rig) context.Context {
			time.AfterFunc(100*time.Millisecond, func() { g.client.receive([]byte(`{"v":1,"reply":"","joined":true}`)) })
			return context.Background()
		},
		50 * time.Millisecond: func(g *rig) context.Context {
			ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
			g.Cleanup(cancel)
			return ctx
		},
		0: func(g *rig) context.Context {
			newLink(g.client, "").warn("lost", errOffline)
			g.logs.take()
			return context.Background()
		},
	} {
		withRig(t, Hooks{}, func(g *rig) {
			g.client.joining, g.client.joined = context.WithTimeout(g.client.life, joinWithin)
			began := time.Now()
			g.run(prepare(g), Execution{}, func(ctx context.Context) { equal(g, call(ctx, Tool{}), nil) })
			equal(g, time.Since(began), want)
			equal(g, len(g.events("receipt"))+len(g.events("waiting")), 0)
		})
	}
}
