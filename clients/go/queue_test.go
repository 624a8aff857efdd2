package halfhalt

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestABatchIsRetriedUnchangedAndAlone(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		var tries []string
		g.client.queue.store = func(ctx context.Context, subject, id string, data []byte) error {
			if tries = append(tries, id+" "+string(data)); len(tries) <= 3 {
				time.Sleep(ackTimeout)
				return context.DeadlineExceeded
			}
			return g.store(ctx, subject, id, data)
		}
		g.in(func(context.Context) { time.Sleep(time.Second) })
		equal(g, column(g.events(""), "seq"), []any{1.0, 2.0})
		equal(g, tries[:4], []string{tries[0], tries[0], tries[0], tries[0]})
		equal(g, []string{tries[0][:12], tries[4][:12]}, []string{"emitter-1-1 ", "emitter-1-2 "})
	})
}

func TestOnlySoManyBatchesAreInFlight(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		var inFlight atomic.Int32
		thaw := make(chan struct{})
		g.client.queue.store = func(ctx context.Context, subject, id string, data []byte) error {
			inFlight.Add(1)
			<-thaw
			return g.store(ctx, subject, id, data)
		}
		for range 600 {
			g.run(g.Context(), Execution{}, func(context.Context) {})
		}
		time.Sleep(time.Minute)
		equal(g, inFlight.Load(), maxInFlight)
		close(thaw)
		equal(g, len(g.events("")), 1200)
	})
}

func TestAFullQueueDropsCountsAndKeepsTheEnd(t *testing.T) {
	t.Setenv("HALFHALT_CAPTURE", "full")
	withRig(t, Hooks{}, func(g *rig) {
		var online sync.WaitGroup
		online.Add(1)
		g.client.queue.store = func(ctx context.Context, subject, id string, data []byte) error {
			online.Wait()
			equal(g, len(data) < 512<<10, true)
			return g.store(ctx, subject, id, data)
		}
		go g.client.beat(func(string, []byte) {})
		args := strings.Repeat("x", maxString)
		waited := timed(func() {
			g.in(func(ctx context.Context) {
				for range 500 {
					call(ctx, Tool{Name: "t", Args: args})
				}
			})
		})
		time.Sleep(2 * heartbeatEvery)
		ctx, cancel := context.WithTimeout(g.Context(), time.Second)
		defer cancel()
		equal(g, g.client.Flush(ctx) != nil, true)
		online.Done()

		events, dropped := g.events(""), int(g.client.Dropped())
		last := events[len(events)-1]
		equal(g, []any{waited, dropped > 0, len(events) + dropped}, []any{time.Duration(0), true, 1002})
		equal(g, []any{last["type"], last["seq"]}, []any{"execution_ended", 1002.0})
		equal(g, g.logs.take(), []string{fmt.Sprintf("halfhalt: events were dropped count=%d total=%[1]d", dropped)})
		equal(g, g.client.queue.bytes, 0)
	})
}
