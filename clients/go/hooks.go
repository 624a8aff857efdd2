package halfhalt

import (
	"context"
	"time"
)

// Hooks are callbacks, all optional. A panic in one is logged and goes no further.
//
// Those that take an [Event] run on the agent's goroutine, with its context, and work without a daemon.
// Those that take a [Finding] run one at a time on a goroutine of their own.
type Hooks struct {
	// BeforeToolCall runs before the gate. An error refuses the call, and its text is for the model.
	BeforeToolCall func(context.Context, Event) error
	// AfterToolCall runs once for each BeforeToolCall, whatever came of the call.
	AfterToolCall func(context.Context, Event)
	// OnRetry runs before each further attempt. An error refuses the attempt.
	OnRetry func(context.Context, Event) error
	// OnFailure runs when a call, a step or a run fails. A refusal or a cancel is no failure.
	OnFailure func(context.Context, Event)
	// OnLoopDetected gets the daemon's findings of loops.
	OnLoopDetected func(Finding)
	// OnFinding gets all its findings: loops, stalls, retry storms and budgets.
	OnFinding func(Finding)
}

// Event is what a hook learns of a call, a step or a run.
type Event struct {
	ExecutionID   string
	ParentID      string
	CorrelationID string
	Agent         string
	// Step counts the run's steps from 1. Where no steps are reported, each call counts as one.
	Step       int
	Model      string
	ToolName   string
	ToolCallID string
	// Attempt counts from 1. For OnRetry it is the attempt to come.
	Attempt int
	// Duration is the time so far, without the wait at the first gate.
	Duration time.Duration
	Args     any
	Result   any
	Err      error
	// Refused is the reason of a [Refusal], or "cancelled".
	Refused string
}

// Finding is trouble that the daemon has found in a run.
type Finding struct {
	ID string `json:"id"`
	// Type is loop_detected, stall_detected, retry_storm_detected, budget_exceeded, or another.
	Type    string `json:"type"`
	Kind    string `json:"kind"`
	Message string `json:"message"`
	// Score has reached Threshold.
	Score         float64 `json:"score"`
	Threshold     float64 `json:"threshold"`
	ExecutionID   string  `json:"execution_id"`
	ParentID      string  `json:"parent_execution_id"`
	CorrelationID string  `json:"correlation_id"`
	Agent         string  `json:"agent"`
	Step          int     `json:"step"`
	ToolName      string  `json:"tool_name"`
	Dependency    string  `json:"dependency"`
	// Attempts is how often the call in question was made.
	Attempts int `json:"-"`
	// Duration is how long the run has been going, or zero if it has ended.
	Duration time.Duration `json:"-"`
}

func (c *Client) tell(ctx context.Context, hook func(context.Context, Event), e Event) {
	if hook != nil {
		c.guard("a hook", func() { hook(ctx, e) })
	}
}

// ask returns a [Refusal] if the hook refuses.
func (c *Client) ask(ctx context.Context, hook func(context.Context, Event) error, e Event) (refusal error) {
	if hook != nil {
		c.guard("a hook", func() {
			if err := hook(ctx, e); err != nil {
				refusal = &Refusal{Reason: Blocked, Text: err.Error()}
			}
		})
	}
	return refusal
}

func (c *Client) announce() {
	for {
		select {
		case <-c.life.Done():
			return
		case finding := <-c.findings:
			if hook := c.hooks.OnLoopDetected; hook != nil && finding.Type == "loop_detected" {
				c.guard("a hook", func() { hook(finding) })
			}
			if hook := c.hooks.OnFinding; hook != nil {
				c.guard("a hook", func() { hook(finding) })
			}
		}
	}
}
