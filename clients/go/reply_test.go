package halfhalt

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"halfhalt.example/halfhalt/internal/testbed"
)

const looping = "I will check the file once more. "

// shared reads a file that Python's tests read too.
func shared[T any](t *testing.T, name string) (read []T) {
	data, err := os.ReadFile(filepath.Join(testbed.Root(), "tests/protocol", name+".json"))
	if err != nil || json.Unmarshal(data, &read) != nil || len(read) == 0 {
		t.Fatal(name, err)
	}
	return read
}

func TestTheAnswerIsReadAsInPython(t *testing.T) {
	for _, v := range shared[[2]*string](t, "intended") {
		if reason, found := intendedIn(*v[0]); found != (v[1] != nil) || found && reason != *v[1] {
			t.Errorf("%q gave %q, %v", *v[0], reason, found)
		}
	}
}

func TestRepetitionIsCutWhereItIsInPython(t *testing.T) {
	type vector struct {
		Name, Before, Unit string
		Times, Cut         int
	}
	for _, v := range shared[vector](t, "repetition") {
		var built strings.Builder
		for n := range v.Times {
			built.WriteString(strings.ReplaceAll(v.Unit, "{n}", strconv.Itoa(n+1)))
		}
		text := v.Before + built.String()
		var r repetition
		at := 0
		for at < v.Cut && !r.feed(text[at:at+1]) {
			at++
		}
		// Python is fed whole characters.
		if new(repetition).feed(text) != (v.Cut > 0) || v.Cut > 0 && (at >= v.Cut || at < v.Cut-4) {
			t.Errorf("%s: cut at %d, and in Python at %d", v.Name, at+1, v.Cut)
		}
	}
}

func TestAReplyIsReadWholeAtEveryCaptureLevel(t *testing.T) {
	var filler strings.Builder
	for n := range 1000 {
		fmt.Fprintf(&filler, "Строка %d здесь.\n", n)
	}
	text := filler.String() + "INTENDED: a sweep with token=hunter2hunter2\n" + strings.Repeat(looping, 100) + filler.String()
	masked := "a sweep with token=***"
	for capture, reason := range map[Capture]string{CaptureNone: "", CapturePreview: masked, CaptureFull: masked} {
		s, _ := newSealer(Options{Capture: capture}, nil)
		sent, f := s.sealReply(text)
		equal(t, []any{sent, f.Intended, f.Repeating}, []any{[]byte(nil), &reason, true})
	}
}

func TestTokensAndTheModelThatTheReplyNames(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			Step(ctx, Model{Name: "alias"}, func(context.Context, []string) (Reply, error) {
				return Reply{Model: "model-1", InputTokens: 9, CachedTokens: 4, CacheWriteTokens: 3, ReasoningTokens: 2}, nil
			})
		})
		e := g.events("step_completed")[0]
		equal(g, []any{e["model"], e["dependency"], e["cached_tokens"], e["cache_write_tokens"], e["reasoning_tokens"]},
			[]any{"model-1", "alias", 4.0, 3.0, 2.0})
	})
}

func stream(ctx context.Context, _ []string) (Reply, error) {
	for range 1000 {
		if err := Chunk(ctx, looping); err != nil {
			return Reply{}, err
		}
	}
	return Reply{}, nil
}

func TestAReplyIsCutAndTheNextStepIsToldWhy(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.client.answering.Store(true)
		g.in(func(ctx context.Context) {
			cut := object{"step": 1, "text": "Cut."}
			time.AfterFunc(100*time.Millisecond, func() { equal[any](g, g.command("run-2", "a", "interrupt", cut), applied) })
			_, err := Step(ctx, Model{}, stream)
			equal[error](g, err, &Refusal{Reason: Interrupted, Text: "Cut."})
			equal(g, step(ctx, nil), []string{"Cut."})
			time.Sleep(time.Second)
			equal[any](g, g.command("run-2", "b", "interrupt", cut), stale)
		})
		equal(g, column(g.events("reply_repeating"), "text"), []any{looping})
		equal(g, column(g.events("step_failed"), "refused"), []any{"interrupted"})
	})
}

func TestWithoutAVerdictAReplyGoesOn(t *testing.T) {
	for answering, wait := range map[bool]time.Duration{true: verdictWithin, false: 0} {
		withRig(t, Hooks{}, func(g *rig) {
			g.client.answering.Store(answering)
			g.in(func(ctx context.Context) {
				began := time.Now()
				_, err := Step(ctx, Model{}, stream)
				equal(g, []any{err, time.Since(began), Chunk(ctx, looping)}, []any{nil, wait, nil})
			})
			equal(g, len(g.events("reply_repeating")), 1)
		})
	}
}

func TestTheThirdCopyInAStepWaitsOnce(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.client.answering.Store(true)
		g.in(func(ctx context.Context) {
			waits := func(addresses ...string) (waits []time.Duration) {
				for _, to := range addresses {
					began := time.Now()
					call(ctx, Tool{Name: "mail", Args: to})
					waits = append(waits, time.Since(began))
				}
				return waits
			}
			equal(g, waits("a", "a", "a"), []time.Duration{0, 0, 0}) // with no steps, that is no batch
			for range 2 {
				step(ctx, nil)
				equal(g, waits("a", "b", "a", "a", "a"), []time.Duration{0, 0, 0, verdictWithin, 0})
			}
		})
	})
}

func TestABlockReachesTheCopiesThatWait(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.client.answering.Store(true)
		g.in(func(ctx context.Context) {
			var sent atomic.Int32
			var batch sync.WaitGroup
			for range 6 {
				batch.Go(func() {
					Call(ctx, Tool{Name: "mail"}, func(context.Context) (int32, error) {
						time.Sleep(time.Second)
						return sent.Add(1), nil
					})
				})
			}
			time.Sleep(100 * time.Millisecond)
			g.command("run-2", "a", "block", object{"calls": []object{{"tool_name": "mail", "tool_call_id": "call#3"}}})
			batch.Wait()
			equal(g, sent.Load(), 2)
		})
	})
}
