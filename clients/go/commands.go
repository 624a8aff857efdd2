package halfhalt

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

const (
	accepted    = "accepted"
	applied     = "applied"
	unread      = "unread"
	stale       = "stale"
	unknown     = "unknown"
	unsupported = "unsupported"

	staleAfter  = 10.0   // seconds
	defaultHold = 3600.0 // for a command that names no duration
	maxHolds    = 1024
)

// receive applies a delivery once, and answers it each time that it comes.
func (c *Client) receive(data []byte) {
	var d delivery
	err := json.Unmarshal(data, &d)
	if err == nil && d.Joined {
		c.answering.Store(true)
		c.joined()
		return
	}
	if err != nil || d.V != wireVersion || !c.isOwnSubject(d.Reply) {
		c.log.Debug("halfhalt: ignored a delivery that cannot be read or answered", "version", d.V, "error", err)
		return
	}
	receipt := &event{Type: "receipt"}
	switch {
	case d.Command != nil:
		receipt.ID, receipt.ExecutionID = d.Command.ID, d.Command.Target.ExecutionID
	case d.Finding != nil:
		receipt.ID, receipt.ExecutionID = d.Finding.ID, d.Finding.ExecutionID
	default:
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if cmd := d.Command; cmd != nil && cmd.Releases != "" && (cmd.Action == "release" || cmd.Action == "resume") {
		c.release(cmd.Releases) // also for a duplicate: one resume may lift several pauses
	}
	receipt.Status = c.answer(d, receipt.ID, receipt.ExecutionID)
	c.send(d.Reply, receipt)
}

func (c *Client) isOwnSubject(subject string) bool {
	parts := strings.Split(subject, ".")
	return len(parts) == 5 && parts[0] == "halfhalt" && parts[1] == "events" && parts[3] == c.namespace &&
		token.MatchString(parts[2]) && token.MatchString(parts[4])
}

func (c *Client) answer(d delivery, id, executionID string) string {
	// Answers belong to the run, so one that starts again under its old id takes what is in force again.
	r, answers := c.runs[executionID], c.answers
	if r != nil {
		answers = r.answers
	} else if executionID != "" {
		if answers, _ = c.ended.get(executionID); answers == nil {
			return unknown
		}
	}
	status, seen := answers.get(id)
	if seen {
		return status
	}
	switch {
	case d.Command == nil:
		status = c.takeFinding(d.Finding, r)
	case r == nil && executionID != "" || r != nil && r.hasMovedOn(d.Command):
		status = stale
	case r != nil && d.Command.Action == "nudge":
		status = r.addNudge(d)
	case r != nil && d.Command.Action == "wrap_up":
		status = r.addWrapUp(d)
	default:
		status = c.apply(d.Command, r)
	}
	answers.put(id, status)
	return status
}

// takeFinding runs the hooks also for a run that has just ended.
func (c *Client) takeFinding(f *finding, r *Run) string {
	status := stale
	if r != nil {
		status, f.Duration = applied, time.Since(r.began)
	}
	if len(f.Evidence) > 0 {
		f.Attempts = max(f.Evidence[0].Count, 1)
	}
	select {
	case c.findings <- f.Finding:
	default:
		c.unheard.Add(1)
	}
	return status
}

// An interrupt needs no clock: its call or step is open or not.
func (r *Run) hasMovedOn(cmd *command) bool {
	return cmd.AsOf != nil && cmd.Action != "interrupt" && r.client.mono()-*cmd.AsOf > staleAfter && r.begunAt > *cmd.AsOf
}

// apply takes a nil run for a command that is for the whole process.
func (c *Client) apply(cmd *command, r *Run) string {
	holds := &c.holds
	if r != nil {
		holds = &r.holds
	}
	switch action := cmd.Action; {
	case action == "block" || action == "throttle" || action == "pause":
		return c.impose(cmd, r, holds)
	case action == "resume":
		*holds = slices.DeleteFunc(*holds, func(h *hold) bool { return h.Action == "pause" && (r != nil || h.Target == cmd.Target) })
		c.wakeGates()
	case action == "release":
	case action == "cancel" && r != nil:
		r.stop(r.cancelledBy(cmd))
	case action == "interrupt" && r != nil && cmd.Step != 0:
		return r.cutReply(cmd)
	case action == "interrupt" && r != nil:
		return r.interrupt(cmd)
	default:
		return unsupported
	}
	return applied
}

func (c *Client) impose(cmd *command, r *Run, holds *[]*hold) string {
	if _, released := c.released.get(cmd.ID); released {
		return stale
	}
	now := time.Now()
	h := &hold{command: cmd, until: now.Add(seconds(cmp.Or(cmd.Duration, defaultHold)))}
	if cmd.Action == "block" && !c.resolve(h, r) {
		return stale
	}
	*holds = slices.DeleteFunc(*holds, func(old *hold) bool {
		return old.ID == cmd.ID || old.until.Add(seconds(old.Jitter)).Before(now)
	})
	*holds = append((*holds)[max(0, len(*holds)+1-maxHolds):], h)
	c.wakeGates()
	return applied
}

// resolve finds the calls that a block names. Most fingerprints are the daemon's, so it goes by the ids of past calls.
func (c *Client) resolve(h *hold, only *Run) (found bool) {
	runs := c.runs
	if only != nil {
		runs = map[string]*Run{only.id: only}
	}
	for _, call := range h.Calls {
		if call.ToolCallID == "" && call.Args == 0 {
			h.tools = append(h.tools, call.ToolName)
			continue
		}
		for _, r := range runs {
			if past, ok := r.args.get(call.ToolCallID); ok && past.tool == call.ToolName {
				h.calls = append(h.calls, past)
			}
		}
	}
	return len(h.tools)+len(h.calls) > 0
}

func (c *Client) release(id string) {
	c.released.put(id, struct{}{}) // a release may overtake its command
	named := func(h *hold) bool { return h.ID == id }
	c.holds = slices.DeleteFunc(c.holds, named)
	for _, r := range c.runs {
		r.holds = slices.DeleteFunc(r.holds, named)
		if r.wrapUp != nil && r.wrapUp.ID == id {
			r.wrapUp = nil
		}
	}
	c.wakeGates()
}

func (r *Run) interrupt(cmd *command) string {
	status := stale
	for _, call := range cmd.Calls {
		switch w := r.call(call.ToolCallID); {
		case w == nil:
		case w.kind == Write && cmd.FindingID != "": // it may have happened or not, which is worse than waiting
			status = unsupported
		default:
			w.stop(&Refusal{Reason: Interrupted, Text: cmp.Or(cmd.Text, cmd.Reason, "This call was interrupted.")})
			status = applied
		}
	}
	return status
}

func (r *Run) cutReply(cmd *command) string {
	for w := range r.open {
		if w.callID == "" && w.step == cmd.Step {
			text := cmp.Or(cmd.Text, cmd.Reason, "Your last reply was cut off, because it kept repeating itself.")
			w.cut = cmp.Or(w.cut, &Refusal{Reason: Interrupted, Text: text})
			w.stop(w.cut)
			return applied
		}
	}
	return stale
}
