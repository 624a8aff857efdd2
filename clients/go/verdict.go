package halfhalt

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	verdictWithin = 500 * time.Millisecond
	maxCompared   = 32 // of a batch's latest calls
)

// verdictDue is the time until which a verdict on what was just reported is worth waiting for.
func (r *Run) verdictDue() time.Time {
	if !r.client.answering.Load() {
		return time.Time{}
	}
	return time.Now().Add(min(verdictWithin, cmp.Or(r.maxWait, verdictWithin)))
}

// joinBatch makes the third copy of a call in one batch wait for a verdict, or all would have run before it came.
// Where no steps are reported, a batch is the calls that overlap. It needs client.mu.
func (w *work) joinBatch() {
	r := w.run
	if r.steps == 0 && len(r.open) == 1 {
		r.batch, r.batchVerdict = r.batch[:0], time.Time{}
	}
	if copiesOf(w.signature, r.batch) >= 2 {
		if r.batchVerdict.IsZero() {
			r.batchVerdict = r.verdictDue()
		}
		w.listensUntil = r.batchVerdict
	}
	r.batch = append(r.batch[max(0, len(r.batch)+1-maxCompared):], w.signature)
}

func copiesOf(call signature, calls []signature) (copies int) {
	for _, other := range calls {
		if other == call {
			copies++
		}
	}
	return copies
}

// listen returns at the given time, or as soon as the work is blocked or stopped.
func (w *work) listen(ctx context.Context, until time.Time) {
	if deadline, limited := ctx.Deadline(); limited && time.Until(deadline)/4 < time.Until(until) {
		until = time.Now().Add(time.Until(deadline) / 4) // most of that is for the work
	}
	for time.Now().Before(until) && w.ctx.Err() == nil && ctx.Err() == nil {
		var blocked bool
		var lifted chan struct{}
		w.run.locked(func() {
			lifted = w.run.client.lifted
			blocked = slices.ContainsFunc(w.run.holdsOn(w.dependency), func(h *hold) bool {
				return h.blocks(w) && h.until.After(time.Now())
			})
		})
		if blocked {
			return
		}
		select {
		case <-time.After(time.Until(until)):
		case <-lifted:
		case <-w.ctx.Done():
		case <-ctx.Done():
		}
	}
}
