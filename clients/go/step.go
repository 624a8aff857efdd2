package halfhalt

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// Model describes one model call.
type Model struct {
	Name string
	// Dependency is what the call relies on, for throttles. By default the model itself.
	Dependency string
}

// Reply is what halfhalt learns of a model's answer.
type Reply struct {
	Text         string
	InputTokens  int
	OutputTokens int
	Cost         float64
}

// Step runs fn as a model call of the context's run. The calls that the model asks for come after Step has returned.
//
// Put the nudges last in the model's request. They are offered again if fn fails. Errors are as for [Call].
func Step(ctx context.Context, model Model, fn func(ctx context.Context, nudges []string) (Reply, error)) (reply Reply, err error) {
	r := Current(ctx)
	if r == nil {
		return fn(ctx, nil)
	}
	w := r.newWork(ctx)
	w.model, w.dependency = name(model.Name), r.client.sealer.dependency(cmp.Or(model.Dependency, model.Name, "model"))
	r.locked(func() {
		r.steps++
		w.begin(&event{})
	})
	var nudges []string
	err = errPanicked
	defer func() {
		e := &event{}
		if err == nil {
			e = reply.event(r.client.sealer)
			r.locked(func() { r.confirmNudges(applied, nudges) })
		} else {
			r.locked(func() { r.putBackNudges(nudges) })
		}
		err = w.finish(ctx, e, reply, err)
	}()
	if refusal := w.enter(); refusal != nil {
		return reply, refusal
	}
	r.locked(func() { nudges = r.takeNudges() })
	return fn(w.ctx, slices.Clone(nudges)) // fn may change its own
}

func (reply Reply) event(s *sealer) *event {
	e := &event{
		InputTokens:  min(max(reply.InputTokens, 0), math.MaxInt32),
		OutputTokens: min(max(reply.OutputTokens, 0), math.MaxInt32),
	}
	e.Response, e.Output = s.seal(snapshot(reply.Text), content.asOutput)
	if reply.Cost > 0 && reply.Cost < math.Inf(1) { // JSON has no NaN or infinity
		e.Cost = reply.Cost
	}
	return e
}
