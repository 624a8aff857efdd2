package halfhalt

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
)

var nudgeReply = eventsSubject("default", "run-2")

// nudge sends "run-2" one whose sender takes two receipts.
func (g *rig) nudge(id, text string) any {
	command := object{"id": id, "action": "nudge", "text": text, "target": object{"execution_id": "run-2"}}
	data, _ := json.Marshal(object{"v": 1, "reply": nudgeReply, "interim": true, "command": command})
	return g.deliver(data)
}

func (g *rig) statuses(id string) (statuses []any) {
	for _, e := range g.events("receipt") {
		if e["id"] == id {
			statuses = append(statuses, e["status"])
		}
	}
	return statuses
}

func TestANudgesLastReceiptSaysWhatCameOfIt(t *testing.T) {
	for name, test := range map[string]struct {
		then func(context.Context)
		want string
	}{
		"a step completes":       {func(ctx context.Context) { step(ctx, nil) }, applied},
		"it is taken":            {func(ctx context.Context) { Current(ctx).Nudges() }, applied},
		"a step fails":           {func(ctx context.Context) { step(ctx, errors.New("down")) }, unread},
		"the next one completes": {func(ctx context.Context) { step(ctx, errors.New("down")); step(ctx, nil) }, applied},
		"a person speaks":        {func(ctx context.Context) { Current(ctx).UserMessage("go on"); step(ctx, nil) }, stale},
		"only a call follows":    {func(ctx context.Context) { call(ctx, Tool{Name: "t"}) }, unread},
		"the run is cancelled":   {func(ctx context.Context) { Current(ctx).Cancel("enough"); step(ctx, nil) }, unread},
		"the step changes its list": {func(ctx context.Context) {
			Step(ctx, Model{}, func(_ context.Context, nudges []string) (Reply, error) { clear(nudges); return Reply{}, nil })
		}, applied},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Hooks{}, func(g *rig) {
				g.in(func(ctx context.Context) {
					g.nudge("n", "stop")
					g.nudge("n", "stop")
					test.then(ctx)
				})
				g.nudge("n", "stop")
				equal(g, g.statuses("n"), []any{accepted, accepted, test.want, test.want})
				last := g.events("receipt")[2]
				equal(g, []any{last["subject"], last["execution_id"]}, []any{nudgeReply, "run-2"})
			})
		})
	}
}

func TestAStepConfirmsOnlyTheNudgesThatItWasGiven(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			g.nudge("first", "stop")
			g.nudge("same", "stop")
			Step(ctx, Model{}, func(_ context.Context, nudges []string) (Reply, error) {
				equal(g, nudges, []string{"stop"})
				equal(g, g.statuses("first"), []any{accepted})
				g.nudge("late", "think")
				return Reply{}, nil
			})
		})
		equal(g, g.statuses("first"), []any{accepted, applied})
		equal(g, g.statuses("same"), []any{accepted, applied})
		equal(g, g.statuses("late"), []any{accepted, unread})
	})
}

func TestAFailedStepPutsEachTextBackOnce(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			g.nudge("a", "stop")
			Step(ctx, Model{}, func(context.Context, []string) (Reply, error) {
				g.nudge("b", "think")
				g.nudge("c", "stop")
				return Reply{}, errors.New("down")
			})
			equal(g, step(ctx, nil), []string{"stop", "think"})
		})
	})
}

func TestANudgeHasOneReceiptWithoutInterimOrWithoutText(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			g.command("run-2", "older", "nudge", object{"text": "stop"})
			g.nudge("empty", "")
			equal(g, step(ctx, nil), []string{"stop"})
		})
		equal(g, g.statuses("older"), []any{applied})
		equal(g, g.statuses("empty"), []any{applied})
	})
}
