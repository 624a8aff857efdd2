package halfhalt

import (
	"cmp"
	"context"
)

const (
	wrapUpText  = "This run has to end now, and no more tools will run. Say what you have done, and what is left to do."
	maxFailures = 3 // of the final step
	// In all, and of one call. Where no steps are reported, only more than a usual batch has shows that a run goes on.
	maxRefusals, maxAlike = 20, 2
)

// wrapUp is what one run has made of a wrap_up command. It is guarded by client.mu.
type wrapUp struct {
	*command
	run      *Run
	outer    *wrapUp // the parent's, if it came from there
	text     string
	fromStep int // not 0 while it is not yet in force

	obeyed, told, answered bool
	failures               int
	refused                []signature // in a run with no steps
}

// Final says whether the context's step is the run's last, after a wrap-up. If so, turn tool use off in the request.
func Final(ctx context.Context) bool {
	w := scopeOf(ctx).work
	return w != nil && w.final != nil
}

// WrappedUp is the detector, or "operator", whose wrap-up has cut the run short. It is empty for any other run.
func (r *Run) WrappedUp() (cause string) {
	r.locked(func() { cause = r.wrappedUp() })
	return cause
}

// wrappedUp needs client.mu, as does all that follows.
func (r *Run) wrappedUp() string {
	if u := r.wrapUp; u != nil && u.obeyed && r.cancellation() == nil {
		return r.cancelledBy(u.command).Cause()
	}
	return ""
}

// addWrapUp gives the status of the first receipt. Of several, the first to come into force holds.
func (r *Run) addWrapUp(d delivery) string {
	cmd := d.Command
	if _, released := r.client.released.get(cmd.ID); released || r.cancellation() != nil {
		return stale
	}
	if r.wrapUpInForce(); r.wrapUp == nil || max(cmd.Step, 0) < r.wrapUp.fromStep {
		r.wrapUp = &wrapUp{command: cmd, run: r, text: cmp.Or(cmd.Text, wrapUpText), fromStep: max(cmd.Step, 0)}
	}
	for _, run := range r.client.runs {
		for w := range run.open {
			if u := run.wrapUpInForce(); u != nil && w.callID != "" && w.began.IsZero() { // it may be waiting at the gate
				w.stop(u.refusal())
			}
		}
	}
	switch {
	case r.wrapUp.ID != cmd.ID:
		return stale
	case r.wrapUp.told:
		return applied
	}
	return r.accept(d, r.wrapUp.text)
}

// wrapUpInForce gives the run's own, or makes one from an ancestor's.
func (r *Run) wrapUpInForce() *wrapUp {
	if u := r.wrapUp; u != nil && u.fromStep <= r.steps {
		u.fromStep = 0
		return u
	}
	if r.parent == nil {
		return nil
	}
	outer := r.parent.wrapUpInForce()
	if outer == nil {
		return nil
	}
	r.wrapUp = &wrapUp{command: outer.command, run: r, outer: outer, text: outer.text}
	return r.wrapUp
}

// meetWrapUp refuses a call, or cancels a run that goes on. A step that has passed the gate becomes final.
func (w *work) meetWrapUp(passed bool) error {
	r := w.run
	u := r.wrapUpInForce()
	if u == nil || r.ended {
		return nil
	}
	isStep := w.callID == ""
	if isStep && (u.answered || u.failures >= maxFailures) ||
		r.steps == 0 && (len(u.refused) >= maxRefusals || copiesOf(w.signature, u.refused) >= maxAlike) {
		r.stop(r.cancelledBy(u.command))
	}
	if cancel := r.cancellation(); cancel != nil {
		return cancel
	}
	if isStep {
		if passed {
			w.final = u
			u.obey()
		}
		return nil
	}
	u.obey()
	if r.steps == 0 {
		u.refused = append(u.refused, w.signature)
		u.confirm()
	}
	return u.refusal()
}

func (u *wrapUp) refusal() *Refusal { return &Refusal{Reason: Blocked, Text: u.text} }

func (u *wrapUp) obey() {
	for ; u != nil; u = u.outer {
		u.obeyed = true
	}
}

// confirm says that the model has had the text.
func (u *wrapUp) confirm() {
	u.told = true
	for u.obey(); u != nil; u = u.outer {
		u.run.confirmNudges(applied, []string{u.text})
	}
}
