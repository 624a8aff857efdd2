package halfhalt

import (
	"cmp"
	"context"
	"time"
)

// Attempt describes a retry that is about to be made.
type Attempt struct {
	// Err is why the last attempt failed. Give it a method `StatusCode() int` or `RetryAfter() time.Duration`
	// to report those too, here and in any other error.
	Err error
	// Number is that of the attempt to come: 2 for the first retry. By default it is counted within the call or step.
	Number int
	// Delay is the back-off that you will sleep.
	Delay time.Duration
	// Layer is who retries, where one retry loop runs inside another.
	Layer string
	// Dependency is by default that of the call or step.
	Dependency string
}

// Retry reports a failed attempt, and passes the gate for the next. If it returns an error, stop and return that.
// Give it the context of the call or step that retries.
func Retry(ctx context.Context, attempt Attempt) error {
	s := scopeOf(ctx)
	r, w := s.run, s.work
	if r == nil {
		return nil
	}
	e := &event{
		Type: "retry", Attempt: min(max(attempt.Number, 0), 1e9), Delay: max(attempt.Delay, 0).Seconds(),
		Layer: name(attempt.Layer), Dependency: r.client.sealer.dependency(attempt.Dependency),
	}
	if attempt.Err != nil {
		e.describe(r.client.sealer, attempt.Err)
	}
	var report Event
	var wrappedUp error
	r.locked(func() {
		e.Step, report = r.steps, r.report()
		if w != nil {
			if w.layers == nil {
				w.layers = map[string]int{}
			}
			w.layers[e.Layer]++
			w.report.Attempt++
			w.repetition = repetition{}
			e.Attempt = cmp.Or(e.Attempt, w.layers[e.Layer]+1)
			e.Step, e.ToolName, e.ToolCallID = w.step, w.signature.tool, w.callID
			e.Dependency, report = cmp.Or(e.Dependency, w.dependency), w.progress()
		}
		e.Attempt = cmp.Or(e.Attempt, 2)
		r.emit(e)
		if w != nil && w.callID != "" {
			wrappedUp = w.meetWrapUp(false)
		}
	})
	if wrappedUp != nil {
		return wrappedUp
	}
	report.Attempt, report.Err = e.Attempt, attempt.Err
	if refusal := r.client.ask(ctx, r.client.hooks.OnRetry, report); refusal != nil {
		return refusal
	}
	return r.gate(ctx, w, e.Dependency)
}

// Retried says that the context's call or step took so many attempts, in a retry loop that could not call [Retry].
// OnRetry runs for each retry, too late to refuse it. Their times are unknown, so they never make a retry storm.
func Retried(ctx context.Context, attempts int) {
	w := scopeOf(ctx).work
	if w == nil || attempts < 2 {
		return
	}
	var report Event
	w.run.locked(func() {
		report = w.progress()
		w.report.Attempt = max(w.report.Attempt, min(attempts, 1e9))
	})
	c := w.run.client
	for c.hooks.OnRetry != nil && report.Attempt < attempts {
		report.Attempt++
		_ = c.ask(ctx, c.hooks.OnRetry, report)
	}
}
