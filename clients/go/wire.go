package halfhalt

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/zeebo/xxh3"
)

// The messages of docs/protocol.md, as far as this client uses them.

const (
	wireVersion  = 1
	maxNameChars = 256
	maxLabels    = 32
)

var token = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

type batch struct {
	V       int      `json:"v"`
	Emitter string   `json:"emitter"`
	Events  []*event `json:"events"`
}

// event has the fields of every type of event.
type event struct {
	Type string  `json:"type"`
	Time float64 `json:"time"`
	Mono float64 `json:"mono"`

	ExecutionID   string            `json:"execution_id,omitempty"`
	RootID        string            `json:"root_execution_id,omitempty"`
	ParentID      string            `json:"parent_execution_id,omitempty"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	SessionID     string            `json:"session_id,omitempty"`
	Agent         string            `json:"agent,omitempty"`
	Labels        map[string]string `json:"labels,omitempty"`
	Seq           int               `json:"seq,omitempty"`
	Step          int               `json:"step,omitempty"`
	Depth         int               `json:"depth,omitempty"`
	TraceID       string            `json:"trace_id,omitempty"`

	Prompt   json.RawMessage `json:"prompt,omitempty"`
	Args     json.RawMessage `json:"args,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Response json.RawMessage `json:"response,omitempty"`
	Error    json.RawMessage `json:"error,omitempty"`
	Text     json.RawMessage `json:"text,omitempty"`
	Input    fingerprint     `json:"input,omitzero"`
	Output   fingerprint     `json:"output,omitzero"`

	Model            string  `json:"model,omitempty"`
	ToolName         string  `json:"tool_name,omitempty"`
	ToolCallID       string  `json:"tool_call_id,omitempty"`
	Kind             Kind    `json:"kind,omitempty"`
	Dependency       string  `json:"dependency,omitempty"`
	Attempt          int     `json:"attempt,omitempty"`
	Deadline         float64 `json:"deadline,omitempty"`
	Duration         float64 `json:"duration,omitempty"`
	InputTokens      int     `json:"input_tokens,omitempty"`
	OutputTokens     int     `json:"output_tokens,omitempty"`
	CachedTokens     int     `json:"cached_tokens,omitempty"`
	CacheWriteTokens int     `json:"cache_write_tokens,omitempty"`
	ReasoningTokens  int     `json:"reasoning_tokens,omitempty"`
	Cost             float64 `json:"cost,omitempty"`
	Layer            string  `json:"layer,omitempty"`
	Delay            float64 `json:"delay,omitempty"`
	ErrorType        string  `json:"error_type,omitempty"`
	StatusCode       int     `json:"status_code,omitempty"`
	RetryAfter       float64 `json:"retry_after,omitempty"`
	Refused          string  `json:"refused,omitempty"`
	On               string  `json:"on,omitempty"`
	Status           string  `json:"status,omitempty"`
	CancelledBy      string  `json:"cancelled_by,omitempty"`
	WrappedUp        string  `json:"wrapped_up,omitempty"`
	ID               string  `json:"id,omitempty"`

	Executions []openExecution `json:"executions,omitempty"`
	Interval   float64         `json:"interval,omitempty"`
	Host       string          `json:"host,omitempty"`
	PID        int             `json:"pid,omitempty"`
	CPU        float64         `json:"cpu,omitempty"`
	Memory     uint64          `json:"memory,omitempty"`
	Dropped    int64           `json:"dropped,omitempty"`
	Joining    bool            `json:"joining,omitempty"`
}

// fingerprint has only Partial where the content is sent, from which the daemon computes the rest.
type fingerprint struct {
	Partial bool      `json:"partial,omitempty"`
	Exact   uint64    `json:"exact,omitempty"`
	Masked  uint64    `json:"masked,omitempty"`
	Size    int       `json:"size,omitempty"`
	Preview string    `json:"preview,omitempty"`
	Fault   string    `json:"fault,omitempty"`
	Says    string    `json:"says,omitempty"`
	Delays  []float64 `json:"delays,omitempty"`

	Intended  *string `json:"intended,omitempty"`
	Repeating bool    `json:"repeating,omitempty"`
}

type openExecution struct {
	ExecutionID string             `json:"execution_id"`
	RootID      string             `json:"root_execution_id"`
	Calls       map[string]float64 `json:"calls,omitempty"`
	StepSilence *float64           `json:"step_silence,omitempty"`
	Waiting     bool               `json:"waiting,omitempty"`
}

type delivery struct {
	V       int      `json:"v"`
	Reply   string   `json:"reply"`
	Command *command `json:"command"`
	Finding *finding `json:"finding"`
	Joined  bool     `json:"joined"`
	Interim bool     `json:"interim"`
}

type finding struct {
	Finding
	Evidence []evidence `json:"evidence"`
}

type target struct {
	ExecutionID string `json:"execution_id"`
	Agent       string `json:"agent"`
	Dependency  string `json:"dependency"`
}

type command struct {
	ID        string     `json:"id"`
	Action    string     `json:"action"`
	Target    target     `json:"target"`
	Reason    string     `json:"reason"`
	Issuer    string     `json:"issuer"`
	Step      int        `json:"step"`
	Duration  float64    `json:"duration"`
	Text      string     `json:"text"`
	Calls     []evidence `json:"calls"`
	Rate      float64    `json:"rate"`
	Jitter    float64    `json:"jitter"`
	Releases  string     `json:"releases"`
	AsOf      *float64   `json:"as_of"`
	FindingID string     `json:"finding_id"`
}

type evidence struct {
	ToolName   string `json:"tool_name"`
	ToolCallID string `json:"tool_call_id"`
	Args       uint64 `json:"args"`
	Count      int    `json:"count"`
}

func hashID(id string) string { return fmt.Sprintf("%016x", xxh3.HashString(id)) }

func eventsSubject(namespace, rootID string) string {
	hash := hashID(rootID)
	return "halfhalt.events." + hash[:1] + "." + namespace + "." + hash
}

func processSubject(namespace, partition string) string {
	return "halfhalt.events." + partition + "." + namespace + ".process"
}

// name makes an id or a name fit the wire. One that has to be changed gets a hash, so that two never become one.
func name(s string) string {
	if utf8.ValidString(s) && utf8.RuneCountInString(s) <= maxNameChars {
		return s
	}
	return fmt.Sprintf("%.*s~%s", maxNameChars-17, strings.ToValidUTF8(s, "\uFFFD"), hashID(s))
}

// seconds is bounded, so that no number on the wire overflows a time.
func seconds(s float64) time.Duration {
	return time.Duration(min(max(s, 0), 1e9) * float64(time.Second))
}
