package halfhalt

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"
)

const sayWhat = "Say what is done."

var wrapUpRefusal error = &Refusal{Reason: Blocked, Text: sayWhat}

func (g *rig) wrapUp(id string, fromStep int) any {
	data, _ := json.Marshal(object{"v": 1, "reply": processSubject("default", "0"), "interim": true, "command": object{
		"id": id, "action": "wrap_up", "target": object{"execution_id": "run-2"},
		"text": sayWhat, "reason": "over budget", "issuer": "detector:budget", "step": fromStep,
	}})
	return g.deliver(data)
}

// wrappedUp checks how the runs ended, and that the log tells of it once.
func (g *rig) wrappedUp(runs int) {
	g.Helper()
	ends := g.events("execution_ended")
	for _, e := range ends {
		equal(g, []any{e["status"], e["wrapped_up"], len(ends)}, []any{"completed", "budget", runs})
	}
	if lines := g.logs.take(); len(lines) != 1 || !strings.Contains(lines[0], "halfhalt show run-2") {
		g.Errorf("logged %q", lines)
	}
}

func isFinal(ctx context.Context) (final bool) {
	Step(ctx, Model{}, func(ctx context.Context, _ []string) (Reply, error) {
		final = Final(ctx)
		return Reply{}, nil
	})
	return final
}

func TestTheStepAfterAWrapUpIsFinal(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			Step(ctx, Model{}, func(ctx context.Context, _ []string) (Reply, error) {
				equal(g, []any{g.wrapUp("w", 0), Final(ctx)}, []any{accepted, false})
				return Reply{}, nil
			})
			equal(g, call(ctx, Tool{Name: "search"}), wrapUpRefusal)
			equal(g, step(ctx, errors.New("overloaded")), []string{sayWhat})
			equal(g, column(g.events("receipt"), "status"), []any{accepted})
			equal(g, step(ctx, nil), []string{sayWhat})
			equal(g, Current(ctx).WrappedUp(), "budget")
		})
		equal(g, column(g.events("receipt"), "status"), []any{accepted, applied})
		g.wrappedUp(1)
	})
}

func TestARunThatGoesOnIsCancelledAndKeepsItsResult(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		var ran []bool
		result, err := Execute(context.Background(), g.client, Execution{ID: "run-2"}, func(ctx context.Context) (string, error) {
			equal(g, []any{g.wrapUp("w", 3), g.wrapUp("later", 4)}, []any{accepted, stale})
			for range 4 {
				ran = append(ran, isFinal(ctx), call(ctx, Tool{Name: "search"}) == nil)
			}
			return "half of it", nil
		})
		equal(g, ran, []bool{false, true, false, true, true, false, false, false})
		cancel, _ := errors.AsType[*Cancelled](err)
		equal(g, []string{result, cancel.Cause(), cancel.By, cancel.Reason}, []string{"half of it", "budget", "w", "over budget"})
		equal(g, strings.Contains(err.Error(), "halfhalt show run-2"), true)
	})
}

func TestARunThatEndsByItselfIsNotWrappedUp(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			g.wrapUp("lifted", 0)
			g.command("run-2", "r", "release", object{"releases": "lifted"})
			equal(g, call(ctx, Tool{Name: "search"}), nil)
			g.wrapUp("w", 0)
		})
		equal(g, column(g.events("execution_ended"), "wrapped_up"), []any{nil})
		equal(g, column(g.events("receipt"), "status"), []any{accepted, applied, accepted, unread, unread})
	})
}

func TestWithNoStepsTheRefusalsEndInACancel(t *testing.T) {
	for kinds, want := range map[int]int{1: 2, 2: 4, 100: 20} {
		withRig(t, Hooks{}, func(g *rig) {
			refusals := 0
			err := g.in(func(ctx context.Context) {
				g.wrapUp("w", 0)
				equal(g, [][]string{Current(ctx).Nudges(), Current(ctx).Nudges()}, [][]string{{sayWhat}, nil})
				for refusals < 100 && reason(call(ctx, Tool{Name: "search", Args: refusals % kinds})) == Blocked {
					refusals++
				}
			})
			equal(g, []any{refusals, errors.Is(err, context.Canceled)}, []any{want, true})
		})
	}
}

func TestAWrapUpRefusesCallsThatWaitOrRetry(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			Call(ctx, Tool{Name: "running"}, func(ctx context.Context) (any, error) {
				g.command("run-2", "t", "throttle", object{"duration": 600})
				time.AfterFunc(time.Minute, func() { g.wrapUp("w", 0) })
				equal(g, timed(func() { equal(g, call(ctx, Tool{Name: "search"}), wrapUpRefusal) }), time.Minute)
				equal(g, []error{ctx.Err(), Retry(ctx, Attempt{})}, []error{nil, wrapUpRefusal})
				return nil, nil
			})
			time.Sleep(time.Second)
		})
		g.wrappedUp(1)
	})
}

func TestSubAgentsWrapUpAndThenTheirParentDoes(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			equal(g, isFinal(ctx), false)
			g.run(ctx, Execution{}, func(ctx context.Context) {
				g.wrapUp("w", 0)
				equal(g, isFinal(ctx), true)
			})
			equal(g, isFinal(ctx), true)
		})
		g.wrappedUp(2)
	})
}
