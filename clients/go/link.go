package halfhalt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	ackTimeout      = 5 * time.Second
	warnEvery       = time.Minute
	messageTooLarge = jetstream.ErrorCode(10054)
)

var (
	errOffline  = errors.New("not connected")
	credentials = regexp.MustCompile(`://[^\s"]*@`) // an error may quote the address
)

// link is the connection to NATS. nats.go may block on a frozen broker, so no agent's goroutine ever comes here.
type link struct {
	client   *Client
	url      string
	env      map[string]string
	current  atomic.Pointer[jetstream.JetStream]
	mu       sync.Mutex
	warnedAt map[string]time.Time
}

func newLink(c *Client, url string) *link {
	l := &link{client: c, url: cmp.Or(url, os.Getenv("NATS_URL"), nats.DefaultURL)}
	l.env, l.warnedAt = map[string]string{}, map[string]time.Time{}
	for _, name := range []string{"USER", "PASSWORD", "TOKEN", "CREDS", "NKEY", "CERT", "KEY", "CA"} {
		l.env[name] = os.Getenv("NATS_" + name)
	}
	return l
}

// keepConnected makes the first connection, and replaces one that nats.go has closed for good.
func (l *link) keepConnected() {
	for life := l.client.life; life.Err() == nil; sleep(life, time.Second) {
		l.client.guard("the connection", func() {
			if err := l.serve(); err != nil {
				l.warn("cannot reach NATS; the agent runs unwatched until it can", err)
			}
		})
	}
}

func (l *link) serve() error {
	c := l.client
	options, err := l.access()
	if err != nil {
		return err
	}
	alive, closed := context.WithCancel(c.life)
	defer closed()
	conn, err := nats.Connect(l.url, append(options,
		nats.Name("halfhalt "+c.emitter),
		nats.CustomInboxPrefix("_INBOX.halfhalt."+c.namespace+"."+c.emitter),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(time.Second),
		nats.ReconnectBufSize(-1), // the queue is the only buffer, and a heartbeat must never arrive late
		nats.PingInterval(5*time.Second),
		nats.FlusherTimeout(ackTimeout),
		nats.ReconnectOnFlusherError(),
		nats.ReconnectHandler(func(conn *nats.Conn) { go l.join(conn) }),
		nats.ClosedHandler(func(*nats.Conn) { closed() }),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { l.warn("lost NATS; reconnecting", err) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { l.warn("NATS reports an error", err) }),
	)...)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Subscribe("halfhalt.commands."+c.namespace+"."+c.emitter, func(message *nats.Msg) {
		c.guard("a delivery", func() { c.receive(message.Data) })
	})
	if err != nil {
		return err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	l.current.Store(&js)
	l.join(conn)
	<-alive.Done()
	return conn.LastError()
}

// join asks for the commands that hold for whole processes. If no daemon's stream takes that, no answer will come.
func (l *link) join(conn *nats.Conn) {
	c := l.client
	hello := &event{
		Type: "heartbeat", Time: float64(time.Now().UnixMicro()) / 1e6, Mono: c.mono(),
		Interval: heartbeatEvery.Seconds(), Joining: true,
	}
	message := nats.NewMsg(processSubject(c.namespace, hashID(c.emitter)[:1]))
	message.Header.Set(jetstream.ExpectedStreamHeader, "HALFHALT_EVENTS")
	message.Data, _ = json.Marshal(batch{wireVersion, c.emitter, []*event{hello}})
	var ack struct{ Error any }
	reply, err := conn.RequestMsg(message, joinWithin)
	if err != nil || json.Unmarshal(reply.Data, &ack) != nil || ack.Error != nil {
		c.joined()
	}
}

func (l *link) access() ([]nats.Option, error) {
	var options []nats.Option
	if user := l.env["USER"]; user != "" {
		options = append(options, nats.UserInfo(user, l.env["PASSWORD"]))
	}
	if token := l.env["TOKEN"]; token != "" {
		options = append(options, nats.Token(token))
	}
	if file := l.env["CREDS"]; file != "" {
		options = append(options, nats.UserCredentials(file))
	}
	if file := l.env["CA"]; file != "" {
		options = append(options, nats.RootCAs(file))
	}
	if file := l.env["CERT"]; file != "" {
		options = append(options, nats.ClientCert(file, cmp.Or(l.env["KEY"], file)))
	}
	if file := l.env["NKEY"]; file != "" {
		option, err := nats.NkeyOptionFromSeed(file)
		return append(options, option), err
	}
	return options, nil
}

func (l *link) connected() jetstream.JetStream {
	if js := l.current.Load(); js != nil && (*js).Conn().IsConnected() {
		return *js
	}
	return nil
}

func (l *link) store(ctx context.Context, subject, messageID string, data []byte) error {
	js := l.connected()
	if js == nil {
		return errOffline
	}
	ctx, cancel := context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	err := errPanicked
	l.client.guard("sending", func() {
		_, err = js.Publish(ctx, subject, data, jetstream.WithMsgID(messageID), jetstream.WithRetryAttempts(0))
	})
	refusal, _ := errors.AsType[*jetstream.APIError](err)
	switch {
	case errors.Is(err, nats.ErrMaxPayload) || refusal != nil && refusal.ErrorCode == messageTooLarge:
		l.warn("the broker must allow messages of 512 KiB; raise its max_payload or the stream's max_msg_size", err)
		return errNeverFits
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		l.warn("NATS has no stream for events; start `halfhalt serve`", err)
	default:
		l.warn("events are not acknowledged; retrying", err)
	}
	return err
}

// publish sends once, now or never.
func (l *link) publish(subject string, data []byte) {
	if js := l.connected(); js != nil {
		l.warn("a heartbeat was not sent", js.Conn().Publish(subject, data))
	}
}

func (l *link) warn(message string, err error) {
	if err == nil || l.client.life.Err() != nil {
		return
	}
	l.client.answering.Store(false)
	l.client.joined() // no gate waits on a broker in trouble
	l.mu.Lock()
	due := time.Since(l.warnedAt[message]) >= warnEvery
	if due {
		l.warnedAt[message] = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.client.log.Warn("halfhalt: "+message, "error", credentials.ReplaceAllString(err.Error(), "://"))
	}
}
