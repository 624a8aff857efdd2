package halfhalt

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"
)

// work is an open step or call.
type work struct {
	run        *Run
	ctx        context.Context
	stop       context.CancelCauseFunc
	callID     string // empty for a step
	signature  signature
	model      string
	dependency string
	kind       Kind
	args       json.RawMessage // nil if they are held back
	step       int

	// Guarded by client.mu.
	report   Event
	layers   map[string]int // retries so far
	began    time.Time      // when it passed its first gate
	activeAt time.Time
	atGate   bool
	said     *recent[struct{}] // the hashes of its latest texts of progress; nil without a deadline

	listensUntil time.Time // a call waits for a verdict until then
	final        *wrapUp   // set before a final step's function runs
	cut          *Refusal  // of a reply that was interrupted
	repetition   repetition
}

// signature tells whether two calls are the same.
type signature struct {
	tool string
	args uint64
}

func (r *Run) newWork(ctx context.Context) *work {
	w := &work{run: r, activeAt: time.Now()}
	w.ctx, w.stop = context.WithCancelCause(context.WithValue(ctx, scopeKey{}, scope{r, w}))
	return w
}

// begin needs client.mu.
func (w *work) begin(e *event) {
	r := w.run
	w.step, w.report = r.steps, r.report()
	w.report.Model, w.report.ToolName, w.report.ToolCallID, w.report.Attempt = w.model, w.signature.tool, w.callID, 1
	r.begunAt, r.open[w] = r.client.mono(), struct{}{}
	w.emit(e, "_started")
}

// enter passes the first gate, and starts the clock.
func (w *work) enter() error {
	var err error
	w.run.locked(func() { err = w.meetWrapUp(false) })
	if err != nil {
		return err
	}
	w.listen(w.ctx, w.listensUntil)
	err = w.run.gate(w.ctx, w, w.dependency)
	w.run.locked(func() { // a wrap-up may have come meanwhile
		if err = cmp.Or(w.meetWrapUp(err == nil), err); err == nil {
			w.began = time.Now()
		}
	})
	return err
}

// finish reports the end, and runs the hooks. e has what only a success has.
func (w *work) finish(ctx context.Context, e *event, result any, err error) error {
	defer w.stop(nil)
	c := w.run.client
	if err != nil {
		if cancel := w.run.cancellation(); cancel != nil {
			e.Refused, err = cancelled, cancel
		} else if refusal, ok := context.Cause(w.ctx).(*Refusal); ok {
			e.Refused, err = refusal.Reason, refusal
		} else {
			e.Refused = refusedAs(ctx, err)
		}
		e.describe(c.sealer, err)
	}

	c.mu.Lock()
	if w.began.IsZero() && err != nil { // the context ran out at the gate
		e.Refused = cmp.Or(e.Refused, cancelled)
	}
	report := w.progress()
	w.close(e, err != nil)
	c.mu.Unlock()

	report.Result, report.Err, report.Refused = result, err, e.Refused
	if w.callID != "" {
		c.tell(ctx, c.hooks.AfterToolCall, report)
	}
	if err != nil && e.Refused == "" {
		c.tell(ctx, c.hooks.OnFailure, report)
	}
	return err
}

// close needs client.mu. The run's end may have closed the work already, but then nothing more is sent.
func (w *work) close(e *event, failed bool) {
	delete(w.run.open, w)
	e.Duration = w.progress().Duration.Seconds()
	if w.report.Attempt > 1 {
		e.Attempt = w.report.Attempt
	}
	if failed {
		w.emit(e, "_failed")
	} else {
		w.emit(e, "_completed")
	}
}

func (w *work) emit(e *event, suffix string) {
	e.Type = "step" + suffix
	if w.callID != "" {
		e.Type = "tool" + suffix
	}
	e.Step, e.Model, e.Dependency = w.step, w.model, w.dependency
	e.ToolName, e.ToolCallID, e.Kind, e.Args = w.signature.tool, w.callID, w.kind, w.args
	w.run.emit(e)
}

// progress needs client.mu.
func (w *work) progress() Event {
	report := w.report
	if !w.began.IsZero() {
		report.Duration = time.Since(w.began)
	}
	return report
}

// hear restarts the clock for a text of progress, given by its hash. A mere sign of life puts off no deadline.
// It needs client.mu.
func (w *work) hear(text string) {
	if w.said != nil {
		if _, seen := w.said.get(text); seen || text == "" {
			return
		}
		w.said.put(text, struct{}{})
	}
	w.activeAt = time.Now()
}

// quiet is the time that counts towards a stall. It needs client.mu.
func (w *work) quiet() time.Duration {
	if w.atGate || w.began.IsZero() || slices.Contains(w.run.waits, "person") {
		return 0
	}
	return time.Since(w.activeAt)
}
