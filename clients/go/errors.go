package halfhalt

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"
)

// The reasons of a [Refusal].
const (
	Blocked     = "blocked"
	Throttled   = "throttled"
	Interrupted = "interrupted"
	Deferred    = "deferred" // to a person

	cancelled = "cancelled"
)

// Refusal is the error of a call that was not made, or was cut off, while its run goes on. Show it to the model.
// A tool may return one too, for a guardrail of its own: it does not count as the tool's failure.
type Refusal struct {
	Reason string
	Text   string
	// RetryAfter is how long a throttle still holds.
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return r.Text }

// Cancelled is the error of a cancelled run, and of every later gate in it. It is a [context.Canceled].
type Cancelled struct {
	Reason string
	// By is the id of the cancel command, or "agent" for [Run.Cancel].
	By string
}

func (c *Cancelled) Error() string {
	if c.Reason == "" {
		return "halfhalt cancelled the run"
	}
	return "halfhalt cancelled the run: " + c.Reason
}

func (c *Cancelled) Unwrap() error { return context.Canceled }

// The panic itself goes on untouched, with its stack.
var errPanicked = errors.New("panicked, or exited its goroutine")

// describe fills in what an event says of err. The error's own methods may panic, as on a nil pointer.
func (e *event) describe(err error) {
	message := snapshot(err)
	e.Error, e.Output.Partial = message.json, message.partial
	defer func() { _ = recover() }()
	for cause, n := err, 0; cause != nil && n < maxDepth && e.ErrorType == ""; cause, n = errors.Unwrap(cause), n+1 {
		kind := reflect.TypeOf(cause)
		if kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		if kind.PkgPath() != "errors" && kind.PkgPath() != "fmt" {
			e.ErrorType = name(kind.String())
		}
	}
	var status interface{ StatusCode() int }
	if errors.As(err, &status) {
		e.StatusCode = min(max(status.StatusCode(), 0), 999)
	}
	var later interface{ RetryAfter() time.Duration }
	if errors.As(err, &later) {
		e.RetryAfter = max(later.RetryAfter(), 0).Seconds()
	}
}

// refusedAs says why err is not the fault of the tool or model, if it is not.
func refusedAs(ctx context.Context, err error) (reason string) {
	defer func() { _ = recover() }()
	if errors.Is(ctx.Err(), context.Canceled) {
		return cancelled
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return name(cmp.Or(refusal.Reason, Blocked))
	}
	return ""
}
