package halfhalt

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// hold is a block, throttle or pause in force. Each runs out by itself, so a dead daemon holds no one for ever.
type hold struct {
	*command
	until    time.Time
	nextTurn time.Time   // for a throttle with a rate
	tools    []string    // for a block: every call of these,
	calls    []signature // and these calls
}

func (h *hold) blocks(w *work) bool {
	return w != nil && w.callID != "" && (slices.Contains(h.tools, w.signature.tool) || slices.Contains(h.calls, w.signature))
}

// waiter is one caller at the gate.
type waiter struct {
	work       *work // nil for a retry between calls
	dependency string
	arrived    time.Time
	jitter     float64 // its share of a cool-down's
	on         string
}

// gate stands before each step, call and retry. It waits out pauses and throttles, or refuses.
func (r *Run) gate(ctx context.Context, w *work, dependency string) error {
	c := r.client
	v := &waiter{work: w, dependency: dependency, arrived: time.Now(), jitter: rand.Float64()}
	defer r.locked(func() { r.setWait(v, "") })
	c.awaitJoin(ctx)
	deadline, _ := ctx.Deadline()
	var throttled time.Duration
	for {
		if cancel := r.cancellation(); cancel != nil {
			return cancel
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.mu.Lock()
		h, until := r.heldBy(v)
		wait, lifted := time.Until(until), c.lifted
		// To wait out the caller's deadline would fail it with a timeout, where a refusal lets the model go on.
		tooLong := r.maxWait > 0 && throttled+wait > r.maxWait || !deadline.IsZero() && until.After(deadline)
		refused := h != nil && (h.Action == "block" || h.Action == "throttle" && tooLong)
		if h != nil && !refused {
			r.setWait(v, h.Action)
		}
		c.mu.Unlock()

		switch {
		case h == nil:
			return nil
		case h.Action == "block":
			return &Refusal{Reason: Blocked, Text: cmp.Or(h.Text, h.Reason, "This call is blocked for now.")}
		case refused:
			text := fmt.Sprintf("`%s` is throttled. Try again in %.0f s.", dependency, max(wait.Seconds(), 1))
			return &Refusal{Reason: Throttled, Text: text, RetryAfter: wait}
		}
		began := time.Now()
		select {
		case <-time.After(wait):
		case <-lifted:
		case <-ctx.Done():
		case <-r.ctx.Done():
			if r.cancellation() == nil && ctx.Err() == nil { // the caller has outlived its run
				return nil
			}
		}
		if h.Action == "throttle" {
			throttled += time.Since(began)
		}
	}
}

// awaitJoin keeps a new process's first calls from walking into an open breaker.
func (c *Client) awaitJoin(ctx context.Context) {
	if c.joining.Err() != nil {
		return
	}
	patience := joinWithin
	if deadline, limited := ctx.Deadline(); limited { // most of that is for the work
		patience = time.Until(deadline) / 4
	}
	select {
	case <-c.joining.Done():
	case <-ctx.Done():
	case <-time.After(patience):
	}
}

// heldBy gives what stops the waiter, and until when. If nothing does, it takes its turn. It needs client.mu.
func (r *Run) heldBy(v *waiter) (holder *hold, until time.Time) {
	now := time.Now()
	holds := r.holdsOn(v.dependency)
	for _, h := range holds {
		if h.Action == "pause" && h.until.After(now) {
			return h, h.until
		}
	}
	until = now
	for _, h := range holds {
		if h.Action == "block" && h.until.After(now) && h.blocks(v.work) {
			return h, h.until
		}
		if h.Action != "throttle" || !h.until.After(v.arrived) {
			continue
		}
		turn := h.until.Add(seconds(h.Jitter * v.jitter))
		if h.Rate > 0 && h.nextTurn.Before(h.until) {
			turn = h.nextTurn
		}
		if turn.After(until) {
			holder, until = h, turn
		}
	}
	for _, h := range holds {
		if holder == nil && h.Rate > 0 {
			h.nextTurn = now.Add(seconds(1 / h.Rate))
		}
	}
	return holder, until
}

func (r *Run) holdsOn(dependency string) (holds []*hold) {
	if r.ended || r.client.life.Err() != nil {
		return nil
	}
	for _, h := range slices.Concat(r.holds, r.client.holds) {
		if t := h.Target; cmp.Or(t.Agent, r.agent) == r.agent && cmp.Or(t.Dependency, dependency) == dependency {
			holds = append(holds, h)
		}
	}
	// The daemon pauses descendants too, but a new child would be through its first gate by then.
	for above := r.parent; above != nil; above = above.parent {
		for _, h := range above.holds {
			// A release does not come to an ancestor that has ended.
			if _, released := r.client.released.get(h.ID); h.Action == "pause" && !released {
				holds = append(holds, h)
			}
		}
		for _, h := range r.client.holds {
			if h.Action == "pause" && h.Target.Agent == above.agent && !above.ended {
				holds = append(holds, h)
			}
		}
	}
	return holds
}

// setWait needs client.mu.
func (r *Run) setWait(v *waiter, on string) {
	if w := v.work; w != nil {
		w.activeAt, w.atGate = time.Now(), on != ""
	}
	if on != v.on {
		r.changeWait(v.on, on)
		v.on = on
	}
}

// wakeGates needs client.mu.
func (c *Client) wakeGates() {
	close(c.lifted)
	c.lifted = make(chan struct{})
}
