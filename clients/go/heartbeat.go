package halfhalt

import (
	"encoding/json"
	"os"
	"runtime/metrics"
	"time"
)

const (
	heartbeatEvery = 5 * time.Second
	maxBeatBytes   = 64 << 10 // of ids; JSON may spell a byte with six
	maxBeatCalls   = 128
)

// beat tells each partition which of its executions are alive here. It also logs drops, off the agent's goroutines.
func (c *Client) beat(publish func(subject string, data []byte)) {
	host, _ := os.Hostname()
	used, usedAt, logged := cpuTime(), time.Now(), int64(0)
	for sleep(c.life, heartbeatEvery) {
		before, elapsed := used, time.Since(usedAt)
		used, usedAt = cpuTime(), time.Now()
		e := event{
			Type: "heartbeat", Time: float64(usedAt.UnixMicro()) / 1e6, Mono: c.mono(),
			Interval: heartbeatEvery.Seconds(), Host: name(host), PID: os.Getpid(),
			CPU: float64(used-before) / float64(elapsed), Memory: memory(), Dropped: c.Dropped(),
		}
		for partition, open := range c.openExecutions() {
			for len(open) > 0 && time.Since(usedAt) < heartbeatEvery { // a late one would vouch for the past
				e.Executions, open = splitBeat(open)
				if data, err := json.Marshal(batch{wireVersion, c.emitter, []*event{&e}}); err == nil {
					publish(processSubject(c.namespace, partition), data)
				}
			}
		}
		if count := c.unheard.Swap(0); count > 0 {
			c.log.Warn("halfhalt: findings were dropped, because a hook is too slow", "count", count)
		}
		if e.Dropped > logged {
			c.log.Warn("halfhalt: events were dropped", "count", e.Dropped-logged, "total", e.Dropped)
			logged = e.Dropped
		}
	}
}

func (c *Client) openExecutions() map[string][]openExecution {
	c.mu.Lock()
	defer c.mu.Unlock()
	partitions := map[string][]openExecution{}
	for _, r := range c.runs {
		open := openExecution{ExecutionID: r.id, RootID: r.rootID, Waiting: len(r.waits) > 0}
		for w := range r.open {
			quiet := w.quiet().Seconds()
			if w.callID == "" {
				open.StepSilence = &quiet
			} else if len(open.Calls) < maxBeatCalls {
				if open.Calls == nil {
					open.Calls = map[string]float64{}
				}
				open.Calls[w.callID] = quiet
			}
		}
		partitions[r.tree.partition] = append(partitions[r.tree.partition], open)
	}
	return partitions
}

func splitBeat(open []openExecution) (first, rest []openExecution) {
	size := 0
	for i, execution := range open {
		size += 32 + len(execution.ExecutionID) + len(execution.RootID)
		for id := range execution.Calls {
			size += 8 + len(id)
		}
		if i > 0 && size > maxBeatBytes {
			return open[:i], open[i:]
		}
	}
	return open, nil
}

// memory is what the Go runtime holds, which is close to the resident size without cgo.
func memory() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
