// Package halfhalt reports an agent's runs to a halfhalt daemon and obeys its commands.
//
// Wrap a run in [Execute], each model call in [Step] and each tool call in [Call]. They find each other through the
// context. Nothing here waits for the broker or panics into the agent: only a pause or a throttle holds a run,
// and now and then the wait for a verdict, half a second at most.
//
// Of prompts, arguments, results and errors, [Options.Capture] says how much is sent. Secrets in that are masked.
package halfhalt

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxAnswers = 4096 // ended runs, and commands for the whole process, whose duplicates are still recognised
	maxBacklog = 256  // findings that wait for a slow hook
	joinWithin = 500 * time.Millisecond
)

// Options configures a [Client]. The zero value works.
type Options struct {
	// URL is one NATS address, or several with commas between. By default NATS_URL, else the local server.
	URL string
	// Namespace is by default HALFHALT_NAMESPACE, else "default".
	Namespace string
	// Capture is by default HALFHALT_CAPTURE, else [CapturePreview].
	Capture Capture
	// Mask gets each text and label that is about to be sent, after the built-in masking, and returns what to send.
	// It runs on the agent's goroutines. If it panics, the text is withheld.
	Mask  func(string) string
	Hooks Hooks
	// Logger gets outages, drops and panics in hooks. By default slog.Default().
	Logger *slog.Logger
}

// Client is one process's link to halfhalt. It is safe for concurrent use.
type Client struct {
	namespace string
	emitter   string
	hooks     Hooks
	sealer    *sealer
	log       *slog.Logger
	born      time.Time
	life      context.Context
	stop      context.CancelFunc
	queue     *queue          // nil when disabled
	joining   context.Context // ends when the daemon has said what is in force, or is not going to
	joined    context.CancelFunc
	answering atomic.Bool // a daemon is known to be listening
	findings  chan Finding
	unheard   atomic.Int64 // findings dropped behind a slow hook

	// mu guards these and the state of every run. It is never held over I/O, logging or the user's code.
	mu       sync.Mutex
	runs     map[string]*Run
	trees    map[string]*tree
	holds    []*hold
	lifted   chan struct{} // closed and replaced to wake the gates
	answers  *recent[string]
	ended    *recent[*recent[string]] // the answers of each
	released *recent[struct{}]
}

// Connect returns at once, and connects in the background for as long as it takes.
// It fails only for a bad namespace or capture level. With HALFHALT_DISABLED=1 nothing is sent, and only hooks run.
func Connect(options Options) (*Client, error) {
	c, err := newClient(options)
	if err != nil {
		return nil, err
	}
	if disabled() {
		c.sealer.chars = 0
		return c, nil
	}
	c.joining, c.joined = context.WithTimeout(c.life, joinWithin)
	link := newLink(c, options.URL)
	c.queue = newQueue(c.life, c.emitter, link.store)
	go link.keepConnected()
	go c.guard("the heartbeat", func() { c.beat(link.publish) })
	go c.announce()
	return c, nil
}

func newClient(options Options) (*Client, error) {
	namespace := cmp.Or(options.Namespace, os.Getenv("HALFHALT_NAMESPACE"), "default")
	if !token.MatchString(namespace) {
		return nil, fmt.Errorf(
			"halfhalt: bad namespace %.80q: use 1 to 64 letters, digits, '-' or '_', a letter or digit first", namespace)
	}
	c := &Client{
		namespace: namespace,
		emitter:   newID(),
		hooks:     options.Hooks,
		log:       cmp.Or(options.Logger, slog.Default()),
		born:      time.Now(),
		findings:  make(chan Finding, maxBacklog),
		runs:      map[string]*Run{},
		trees:     map[string]*tree{},
		lifted:    make(chan struct{}),
		answers:   newRecent[string](maxAnswers),
		ended:     newRecent[*recent[string]](maxAnswers),
		released:  newRecent[struct{}](maxAnswers),
	}
	var err error
	if c.sealer, err = newSealer(options, c.log); err != nil {
		return nil, err
	}
	c.life, c.stop = context.WithCancel(context.Background())
	c.joining, c.joined = context.WithTimeout(c.life, 0)
	return c, nil
}

func disabled() bool {
	value := strings.ToLower(strings.TrimSpace(os.Getenv("HALFHALT_DISABLED")))
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, value)
}

// Flush waits until the broker has stored all that was queued before the call, or until ctx ends.
func (c *Client) Flush(ctx context.Context) error {
	if c == nil || c.queue == nil {
		return nil
	}
	return c.queue.flush(ctx)
}

// Close flushes for at most two seconds and disconnects. Runs that are still open go on, unwatched and unheld.
func (c *Client) Close() error {
	if c == nil || c.life.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	err := c.Flush(ctx)
	c.stop()
	c.mu.Lock()
	c.wakeGates()
	c.mu.Unlock()
	if err != nil {
		c.log.Warn("halfhalt: closed before the broker had stored every event")
	}
	return err
}

// Dropped is the number of events that were given up, because the queue was full or the broker cannot take them.
func (c *Client) Dropped() int64 {
	if c == nil || c.queue == nil {
		return 0
	}
	return c.queue.dropped.Load()
}

// mono is the process's monotonic clock, as the wire has it.
func (c *Client) mono() float64 { return time.Since(c.born).Seconds() }

func (c *Client) send(subject string, e *event) {
	if c.queue != nil {
		e.Time, e.Mono = float64(time.Now().UnixMicro())/1e6, c.mono()
		c.queue.push(subject, e)
	}
}

// guard runs our own background work or a hook, neither of which may take the process down.
func (c *Client) guard(what string, f func()) {
	defer func() {
		if cause := recover(); cause != nil {
			c.log.Error("halfhalt: "+what+" panicked", "panic", cause)
		}
	}()
	f()
}

// newID has 80 bits. A longer one would be masked as a secret where a result quotes it.
func newID() string { return strings.ToLower(rand.Text()[:16]) }

// sleep reports whether the whole time has passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
