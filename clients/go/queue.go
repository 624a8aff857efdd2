package halfhalt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxQueueBytes = 16 << 20
	reserveBytes  = maxQueueBytes / 4 // for ends and receipts, whose loss would mislead the most
	maxBatchBytes = 64 << 10
	maxInFlight   = 256
	linger        = 20 * time.Millisecond
	eventBytes    = 1 << 10 // roughly what an event holds besides its content
)

// errNeverFits is the one failure that sending again cannot mend.
var errNeverFits = errors.New("the broker takes no message of this size")

// storeFunc returns nil once the broker has acknowledged the message.
type storeFunc func(ctx context.Context, subject, messageID string, data []byte) error

// queue holds events until the broker has stored them. A subject has one batch in flight, which keeps its order.
type queue struct {
	life    context.Context
	emitter string
	store   storeFunc
	batches atomic.Int64
	dropped atomic.Int64

	mu      sync.Mutex
	lanes   map[string]*lane
	ready   []*lane // those that no sender has
	senders int
	bytes   int
	settled chan struct{} // closed and replaced when a batch is done with
}

type lane struct {
	subject string
	events  []*event
	done    int // events stored or given up
	sendAt  time.Time
}

func newQueue(life context.Context, emitter string, store storeFunc) *queue {
	return &queue{life: life, emitter: emitter, store: store, lanes: map[string]*lane{}, settled: make(chan struct{})}
}

func (e *event) size() int {
	return eventBytes + len(e.Labels)*2*maxNameChars + len(e.Input.Preview) + len(e.Output.Preview) +
		len(e.Prompt) + len(e.Args) + len(e.Result) + len(e.Response) + len(e.Error) + len(e.Text)
}

func (q *queue) push(subject string, e *event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limit := maxQueueBytes - reserveBytes
	if q.bytes+e.size() > limit && (e.Type == "execution_ended" || e.Type == "receipt") {
		limit, e.Response, e.Error, e.Output = maxQueueBytes, nil, nil, fingerprint{}
	}
	if q.bytes+e.size() > limit || q.life.Err() != nil {
		q.dropped.Add(1)
		return
	}
	q.bytes += e.size()
	l := q.lanes[subject]
	if l == nil {
		l = &lane{subject: subject, sendAt: time.Now().Add(linger)}
		q.lanes[subject] = l
		q.ready = append(q.ready, l)
		if q.senders < maxInFlight {
			q.senders++
			go q.work()
		}
	}
	l.events = append(l.events, e)
}

func (q *queue) work() {
	for l := q.nextLane(); l != nil; l = q.nextLane() {
		sleep(q.life, time.Until(l.sendAt))
		events, size := q.peek(l)
		if !q.send(l.subject, events) {
			q.dropped.Add(int64(len(events)))
		}
		q.settle(l, len(events), size)
	}
}

func (q *queue) nextLane() *lane {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 {
		q.senders--
		return nil
	}
	l := q.ready[0]
	q.ready[0], q.ready = nil, q.ready[1:]
	return l
}

func (q *queue) peek(l *lane) (events []*event, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range l.events {
		if size > 0 && size+e.size() > maxBatchBytes {
			break
		}
		events, size = append(events, e), size+e.size()
	}
	return events, size
}

func (q *queue) send(subject string, events []*event) bool {
	data, err := json.Marshal(batch{wireVersion, q.emitter, events})
	if err != nil {
		return false
	}
	messageID := q.emitter + "-" + strconv.FormatInt(q.batches.Add(1), 10)
	for pause := 50 * time.Millisecond; q.life.Err() == nil; pause = min(2*pause, 2*time.Second) {
		if err := q.store(q.life, subject, messageID, data); err == nil || errors.Is(err, errNeverFits) {
			return err == nil
		}
		sleep(q.life, pause)
	}
	return false
}

func (q *queue) settle(l *lane, count, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(l.events[:count])
	l.events, l.done, q.bytes = l.events[count:], l.done+count, q.bytes-size
	if len(l.events) == 0 {
		delete(q.lanes, l.subject)
	} else {
		q.ready = append(q.ready, l)
	}
	close(q.settled)
	q.settled = make(chan struct{})
}

func (q *queue) flush(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	goals := make(map[*lane]int, len(q.lanes))
	for _, l := range q.lanes {
		goals[l] = l.done + len(l.events)
	}
	dropped := q.dropped.Load()
	for l, goal := range goals {
		for l.done < goal {
			if ctx.Err() != nil {
				return fmt.Errorf("halfhalt: the broker has not stored every event: %w", ctx.Err())
			}
			settled := q.settled
			q.mu.Unlock()
			select {
			case <-settled:
			case <-ctx.Done():
			}
			q.mu.Lock()
		}
	}
	if lost := q.dropped.Load() - dropped; lost > 0 {
		return fmt.Errorf("halfhalt: %d events were dropped", lost)
	}
	return nil
}
