package halfhalt

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

const (
	maxRemembered = 256 // of a run's calls, and of its answers to commands
	maxSaid       = 64  // texts of progress that a call with a deadline remembers
)

// Execution describes one run of an agent. Every field is optional.
type Execution struct {
	Agent string
	// ID is by default random. Two runs that are open at once must not share one.
	ID     string
	Prompt any
	// CorrelationID and SessionID are by default the parent's.
	CorrelationID string
	SessionID     string
	TraceID       string
	Labels        map[string]string
	// Parent holds headers from [Inject] in another process. Without them the parent is the context's run, if any.
	Parent map[string]string
	// MaxWait is the longest that throttles may hold one gate before it refuses. Zero sets no limit.
	MaxWait time.Duration
}

// Run is an execution under way. Its methods are safe for concurrent use, and do nothing on a nil Run.
type Run struct {
	lineage
	client   *Client
	parentID string
	agent    string
	maxWait  time.Duration
	began    time.Time
	ctx      context.Context
	stop     context.CancelCauseFunc

	// Guarded by client.mu.
	parent  *Run
	tree    *tree
	ended   bool
	steps   int
	calls   int
	begunAt float64 // when the latest step or call began, by client.mono
	open    map[*work]struct{}
	args    *recent[signature] // by call id
	answers *recent[string]
	holds   []*hold
	waits   []string
	wrapUp  *wrapUp

	batch        []signature // the latest step's calls
	batchVerdict time.Time   // until when copies among them wait

	nudges      []string // those that wait for the model
	unconfirmed []unconfirmed
}

// tree is what the runs of one root share in this process.
type tree struct {
	subject, partition string
	seq, open          int
}

// scope is what a context carries.
type scope struct {
	run  *Run
	work *work
}

type scopeKey struct{}

func scopeOf(ctx context.Context) scope {
	s, _ := ctx.Value(scopeKey{}).(scope)
	return s
}

// Current is the run that ctx belongs to, or nil.
func Current(ctx context.Context) *Run { return scopeOf(ctx).run }

// Execute runs fn as one execution, and reports its end on every path, a panic included.
//
// A cancel ends fn's context and makes the error a [*Cancelled], whatever fn returns, and fn's result comes with it.
// The context also ends when fn returns. With a nil client, Execute only calls fn.
func Execute[T any](ctx context.Context, c *Client, e Execution, fn func(context.Context) (T, error)) (result T, err error) {
	if c == nil {
		return fn(ctx)
	}
	r := c.start(ctx, e)
	err = errPanicked
	defer func() { err = r.end(result, err) }()
	if cancel := r.cancellation(); cancel != nil {
		return result, cancel
	}
	return fn(r.ctx)
}

func (c *Client) start(ctx context.Context, e Execution) *Run {
	r := &Run{
		client: c, agent: name(e.Agent), maxWait: e.MaxWait, began: time.Now(),
		open: map[*work]struct{}{}, args: newRecent[signature](maxRemembered), answers: newRecent[string](maxRemembered),
	}
	r.ctx, r.stop = context.WithCancelCause(context.WithValue(ctx, scopeKey{}, scope{run: r}))
	r.descend(Current(ctx), e)
	started := &event{Type: "execution_started", Depth: r.depth, TraceID: name(e.TraceID), Labels: c.sealer.labels(e.Labels)}
	started.Prompt, started.Input = c.sealer.seal(snapshot(e.Prompt), content.asInput)

	c.mu.Lock()
	defer c.mu.Unlock()
	if r.tree = c.trees[r.rootID]; r.tree == nil {
		r.tree = &tree{subject: eventsSubject(c.namespace, r.rootID), partition: hashID(r.rootID)[:1]}
		c.trees[r.rootID] = r.tree
	}
	r.tree.open++
	c.runs[r.id] = r
	r.emit(started)
	return r
}

func (r *Run) end(response any, err error) error {
	c := r.client
	duration := time.Since(r.began)
	e := &event{Type: "execution_ended", Status: "completed", Duration: duration.Seconds()}
	switch cancel := r.cancellation(); {
	case cancel != nil:
		e.Status, e.CancelledBy, err = "cancelled", cancel.By, cancel
	case err == nil:
		e.Response, e.Output = c.sealer.seal(snapshot(response), content.asOutput)
	case errors.Is(r.ctx.Err(), context.Canceled):
		e.Status = "cancelled"
	default:
		e.Status = "error"
		e.describe(c.sealer, err)
	}

	c.mu.Lock()
	for w := range r.open { // on goroutines that outlive the run
		w.close(&event{Refused: cancelled}, true)
	}
	r.abandonNudges()
	u := r.wrapUp
	if e.Status == "completed" {
		e.WrappedUp = r.wrappedUp()
	}
	e.Step = r.steps
	r.emit(e)
	r.ended, r.parent, r.holds = true, nil, nil
	if c.runs[r.id] == r {
		delete(c.runs, r.id)
		c.ended.put(r.id, r.answers)
	}
	if r.tree.open--; r.tree.open == 0 {
		delete(c.trees, r.rootID)
	}
	report := r.report()
	c.mu.Unlock()

	defer r.stop(nil)
	if e.WrappedUp != "" && u.outer == nil {
		c.log.Warn("halfhalt: the run was wrapped up, so its work may be unfinished",
			"agent", r.agent, "cause", e.WrappedUp, "reason", u.Reason, "see", whereToLook(r.id))
	}
	if e.Status == "error" {
		report.Duration, report.Err = duration, err
		c.tell(r.ctx, c.hooks.OnFailure, report)
	}
	return err
}

// emit numbers and queues in one go, under client.mu, so that seq follows the order on the wire.
func (r *Run) emit(e *event) {
	if r.ended {
		return
	}
	r.tree.seq++
	e.ExecutionID, e.RootID, e.ParentID, e.Agent = r.id, r.rootID, r.parentID, r.agent
	e.CorrelationID, e.SessionID, e.Seq = r.correlationID, r.sessionID, r.tree.seq
	r.client.send(r.tree.subject, e)
}

// report needs client.mu.
func (r *Run) report() Event {
	return Event{
		ExecutionID: r.id, ParentID: r.parentID, CorrelationID: r.correlationID, Agent: r.agent,
		Step: cmp.Or(r.steps, r.calls),
	}
}

func (r *Run) cancellation() *Cancelled {
	cancel, _ := context.Cause(r.ctx).(*Cancelled)
	return cancel
}

// ID is the execution's id.
func (r *Run) ID() string {
	if r == nil {
		return ""
	}
	return r.id
}

// Cancel ends the run and its descendants, in any process.
func (r *Run) Cancel(reason string) {
	if r != nil {
		r.stop(&Cancelled{Reason: reason, By: "agent"})
	}
}

// Progress says that the run has got somewhere, which restarts the clocks of its open calls. For a call with a
// Deadline the text must be new: none, or one of its recent texts, is a mere sign of life.
func (r *Run) Progress(text string) {
	hash := ""
	if strings.TrimSpace(text) != "" {
		hash = hashID(text)
	}
	r.note("progress", text, func(w *work) { w.hear(hash) })
}

// UserMessage says that a person has spoken, so that earlier repetition no longer counts. Waiting nudges are dropped.
func (r *Run) UserMessage(text string) {
	r.locked(func() { r.confirmNudges(stale, r.takeNudges()) })
	r.note("user_message", text, func(w *work) { w.activeAt = time.Now() })
}

func (r *Run) note(kind, text string, tell func(*work)) {
	if r == nil {
		return
	}
	e := &event{Type: kind}
	e.Text, e.Output = r.client.sealer.seal(snapshot(text), content.asOutput)
	r.locked(func() {
		for w := range r.open {
			tell(w)
		}
		e.Step = r.steps
		r.emit(e)
	})
}

// Chunk says that the model's stream is alive. It sends nothing. The function [Chunk] also takes the text.
func (r *Run) Chunk() {
	r.locked(func() {
		for w := range r.open {
			if w.callID == "" {
				w.activeAt = time.Now()
			}
		}
	})
}

// WaitFor runs fn, which waits for a person. That time is no stall.
func (r *Run) WaitFor(fn func()) {
	r.locked(func() { r.changeWait("", "person") })
	defer r.locked(func() {
		for w := range r.open {
			w.activeAt = time.Now()
		}
		r.changeWait("person", "")
	})
	fn()
}

// changeWait swaps one of the run's waits, which may overlap, and reports a change in the latest. It needs client.mu.
func (r *Run) changeWait(from, to string) {
	latest := func() string {
		if len(r.waits) == 0 {
			return ""
		}
		return r.waits[len(r.waits)-1]
	}
	before := latest()
	if i := slices.Index(r.waits, from); i >= 0 {
		r.waits = slices.Delete(r.waits, i, i+1)
	}
	if to != "" {
		r.waits = append(r.waits, to)
	}
	if latest() != before {
		r.emit(&event{Type: "waiting", Step: r.steps, On: latest()})
	}
}

func (r *Run) locked(f func()) {
	if r != nil {
		r.client.mu.Lock()
		defer r.client.mu.Unlock()
		f()
	}
}
