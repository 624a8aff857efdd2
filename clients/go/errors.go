package halfhalt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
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

// Refusal is the error of a call that was not made, or a call or reply that was cut off, while its run goes on. Show it to the model.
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

	cause       string // empty for an operator
	executionID string // set for a detector
}

const parentCancelled = "the parent execution was cancelled"

// Cause is the detector's name, "operator", "agent" for [Run.Cancel], or "parent" if only its headers told of it.
func (c *Cancelled) Cause() string {
	switch {
	case c.Reason == parentCancelled:
		return "parent"
	case c.By == "agent":
		return "agent"
	}
	return cmp.Or(c.cause, "operator")
}

func (r *Run) cancelledBy(cmd *command) *Cancelled {
	cancel := &Cancelled{Reason: cmd.Reason, By: name(cmd.ID)}
	if detector, automatic := strings.CutPrefix(cmd.Issuer, "detector:"); automatic {
		cancel.cause, cancel.executionID = name(detector), r.id
	} else if cmd.Issuer == "agent" {
		cancel.cause = cmd.Issuer
	}
	return cancel
}

func (c *Cancelled) Error() string {
	if c.executionID != "" {
		return fmt.Sprintf("halfhalt cancelled the run: %s (Stopped by its %s detector; see %s.)",
			c.Reason, c.cause, whereToLook(c.executionID))
	}
	if c.Reason == "" {
		return "halfhalt cancelled the run"
	}
	return "halfhalt cancelled the run: " + c.Reason
}

// whereToLook is a command to paste into a shell.
func whereToLook(executionID string) string {
	if !token.MatchString(executionID) {
		executionID = "'" + strings.ReplaceAll(executionID, "'", `'"'"'`) + "'"
	}
	return "`halfhalt show " + executionID + "`"
}

func (c *Cancelled) Unwrap() error { return context.Canceled }

// The panic itself goes on untouched, with its stack.
var errPanicked = errors.New("panicked, or exited its goroutine")

// refusedAs says why err is not the fault of the tool or model, if it is not.
func refusedAs(ctx context.Context, err error) string {
	if errors.Is(ctx.Err(), context.Canceled) {
		return cancelled
	}
	for _, cause := range causesOf(err) {
		if refusal, ok := cause.(*Refusal); ok && refusal != nil {
			return name(cmp.Or(refusal.Reason, Blocked))
		}
	}
	return ""
}
