package halfhalt

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"
)

// Model describes one model call.
type Model struct {
	Name string
	// Dependency is what the call relies on, for throttles. By default the model itself.
	Dependency string
}

// Reply is what halfhalt learns of a model's answer.
type Reply struct {
	// Text is the model's own visible words, without its tool calls.
	Text string
	// InputTokens includes those read from a cache or written to one, and OutputTokens those of reasoning.
	InputTokens  int
	OutputTokens int
	// Cost is by default worked out by the daemon, from the model and the tokens.
	Cost float64

	CachedTokens     int
	CacheWriteTokens int
	ReasoningTokens  int
	// Model is the one that the reply names, if that says more about the price than the name that was asked for.
	Model string
}

// Step runs fn as a model call of the context's run. The calls that the model asks for come after Step has returned.
//
// Put the nudges last in the model's request. They are offered again if fn fails. Errors are as for [Call];
// after a [*Refusal] whose Reason is [Interrupted], take another step, whose nudges tell the model why it was cut off.
func Step(ctx context.Context, model Model, fn func(ctx context.Context, nudges []string) (Reply, error)) (reply Reply, err error) {
	r := Current(ctx)
	if r == nil {
		return fn(ctx, nil)
	}
	w := r.newWork(ctx)
	w.model, w.dependency = name(model.Name), r.client.sealer.dependency(cmp.Or(model.Dependency, model.Name, "model"))
	r.locked(func() {
		r.steps++
		r.batch, r.batchVerdict = r.batch[:0], time.Time{}
		w.begin(&event{})
	})
	var nudges []string
	err = errPanicked
	defer func() {
		r.locked(func() { err = w.settleStep(reply, nudges, err) })
		e := &event{}
		if err == nil {
			e = reply.event(r.client.sealer)
		}
		err = w.finish(ctx, e, reply, err)
	}()
	if refusal := w.enter(); refusal != nil {
		return reply, refusal
	}
	r.locked(func() { nudges = r.takeNudges() })
	told := slices.Clone(nudges) // fn may change its own
	if w.final != nil {
		told = append(told, w.final.text)
	}
	return fn(w.ctx, told)
}

// settleStep deals with what the step was to tell the model, and gives its error. It needs client.mu.
func (w *work) settleStep(reply Reply, nudges []string, err error) error {
	r := w.run
	if w.cut != nil {
		r.putBackNudges([]string{w.cut.Text})
		err = cmp.Or(err, error(w.cut))
	}
	if err != nil {
		r.putBackNudges(nudges)
		if w.final != nil {
			w.final.failures++
		}
		return err
	}
	w.model = cmp.Or(name(reply.Model), w.model)
	r.confirmNudges(applied, nudges)
	if w.final != nil {
		w.final.answered = true
		w.final.confirm()
	}
	return nil
}

// Chunk takes the next piece of the reply that the context's step is streaming. If it returns an error, close the
// stream and return that: a [*Refusal] for a reply that has fallen into repeating itself, or a [*Cancelled].
func Chunk(ctx context.Context, text string) error {
	w := scopeOf(ctx).work
	if w == nil || w.callID != "" {
		return nil
	}
	r, unit := w.run, ""
	r.locked(func() {
		w.activeAt = time.Now()
		if w.repetition.unit == "" && w.repetition.feed(text) {
			unit = w.repetition.unit
		}
	})
	if unit != "" {
		e := &event{Type: "reply_repeating", Step: w.step}
		e.Text, e.Output = r.client.sealer.seal(snapshot(unit), content.asOutput)
		r.locked(func() {
			if _, open := r.open[w]; open {
				e.Model, e.Dependency = w.model, w.dependency
				r.emit(e)
			}
		})
		w.listen(ctx, r.verdictDue())
	}
	if cancel := r.cancellation(); cancel != nil {
		return cancel
	}
	if refusal, ok := context.Cause(w.ctx).(*Refusal); ok {
		return refusal
	}
	return nil
}

func (reply Reply) event(s *sealer) *event {
	count := func(tokens int) int { return min(max(tokens, 0), math.MaxInt32) }
	e := &event{
		InputTokens: count(reply.InputTokens), OutputTokens: count(reply.OutputTokens),
		CachedTokens: count(reply.CachedTokens), CacheWriteTokens: count(reply.CacheWriteTokens),
		ReasoningTokens: count(reply.ReasoningTokens),
	}
	e.Response, e.Output = s.sealReply(reply.Text)
	if reply.Cost > 0 && reply.Cost < math.Inf(1) { // JSON has no NaN or infinity
		e.Cost = reply.Cost
	}
	return e
}
