package halfhalt

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strconv"
	"time"
)

// Kind tells the detectors what a tool does.
type Kind string

const (
	Read  Kind = "read"
	Write Kind = "write" // never interrupted automatically
	Poll  Kind = "poll"  // meant to be repeated
	Human Kind = "human" // waits for a person
)

// Tool describes one tool call. Only Name is needed.
type Tool struct {
	Name string
	// CallID is the model's own id for the call. One that is missing, or was used for another call, is made unique.
	CallID string
	Args   any
	Kind   Kind
	// Dependency is what the tool relies on, for throttles. By default the tool itself.
	Dependency string
	// Deadline is the time after which the call counts as hung.
	Deadline time.Duration
}

// Call runs fn as a tool call of the context's run. Outside a run it only calls fn.
//
// The error is fn's own, a [*Refusal] or a [*Cancelled]. An interrupt or a cancel ends fn's context, and so does
// fn's return. Call always waits for fn, so a tool that ignores its context cannot be cut off.
func Call[T any](ctx context.Context, tool Tool, fn func(context.Context) (T, error)) (result T, err error) {
	r := Current(ctx)
	if r == nil {
		return fn(ctx)
	}
	w, report := r.beginCall(ctx, tool)
	err = errPanicked
	defer func() {
		e := &event{}
		if err == nil {
			e.Result, e.Output = r.client.sealer.seal(snapshot(result), content.asOutput)
		}
		err = w.finish(ctx, e, result, err)
	}()
	if refusal := r.client.ask(ctx, r.client.hooks.BeforeToolCall, report); refusal != nil {
		return result, refusal
	}
	if refusal := w.enter(); refusal != nil {
		return result, refusal
	}
	return fn(w.ctx)
}

func (r *Run) beginCall(ctx context.Context, tool Tool) (*work, Event) {
	args := snapshot(tool.Args)
	if args.json == nil {
		args = snapshot(struct{}{})
	}
	started := &event{Deadline: max(tool.Deadline, 0).Seconds()}
	w := r.newWork(ctx)
	w.signature = signature{name(cmp.Or(tool.Name, "unknown")), args.hash(string(args.json))}
	if args.partial { // unknown means new
		w.signature.args = rand.Uint64()
	}
	w.dependency, w.kind = cmp.Or(r.client.sealer.dependency(tool.Dependency), w.signature.tool), Kind(name(string(tool.Kind)))
	w.args, started.Input = r.client.sealer.seal(args, content.asInput)
	if tool.Deadline > 0 {
		w.said = newRecent[struct{}](maxSaid)
	}

	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.calls++
	// A block or an interrupt names a call by its id, and some providers give every call the same one.
	w.callID = name(tool.CallID)
	if before, used := r.args.get(w.callID); w.callID == "" || used && (before != w.signature || r.call(w.callID) != nil) {
		w.callID = name(cmp.Or(w.callID, "call") + "#" + strconv.Itoa(r.calls))
	}
	r.args.put(w.callID, w.signature)
	w.begin(started)
	w.joinBatch()
	w.report.Args = tool.Args
	return w, w.report
}

// call finds an open call. It needs client.mu.
func (r *Run) call(id string) *work {
	for w := range r.open {
		if w.callID == id && id != "" {
			return w
		}
	}
	return nil
}
