package gomicro_test

import (
	"context"
	"encoding/json"
	"fmt"
)

// A stand-in for Go Micro v6: the shapes of its ai and agent packages, and a scripted model. It is not Go Micro.

type toolCall struct {
	ID, Name      string
	Input         map[string]any
	Result, Error string
}

type toolResult struct {
	ID       string
	Value    any
	Content  string
	Attempts int
	Refused  string
}

type toolHandler func(ctx context.Context, call toolCall) toolResult

type toolWrapper func(toolHandler) toolHandler

type response struct{ Reply string }

type microAgent interface {
	Name() string
	Ask(ctx context.Context, message string) (*response, error)
	Stop() error
}

// model gives its next call, given the results so far, or nil to finish.
type model func(results []toolResult) *toolCall

type agent struct {
	model model
	tools toolHandler
}

func newAgent(m model, tools toolHandler, wrappers ...toolWrapper) microAgent {
	for _, wrap := range wrappers {
		tools = wrap(tools)
	}
	return &agent{m, tools}
}

func (a *agent) Name() string { return "researcher" }
func (a *agent) Stop() error  { return nil }

func (a *agent) Ask(ctx context.Context, _ string) (*response, error) {
	var results []toolResult
	for ctx.Err() == nil {
		call := a.model(results)
		if call == nil {
			return &response{Reply: "done"}, nil
		}
		call.ID = fmt.Sprint("call-", len(results)+1)
		results = append(results, a.tools(ctx, *call))
	}
	return nil, fmt.Errorf("model call: %w", ctx.Err())
}

func failed(call toolCall, message string) toolResult {
	value := map[string]string{"error": message}
	content, _ := json.Marshal(value)
	return toolResult{ID: call.ID, Value: value, Content: string(content)}
}

func returned(call toolCall, text string) toolResult {
	return toolResult{ID: call.ID, Value: text, Content: text}
}
