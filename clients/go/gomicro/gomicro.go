// Package gomicro attaches halfhalt to a Go Micro agent:
//
//	agent := micro.NewAgent("researcher", micro.AgentWrapTool(gomicro.WrapTool))
//	response, err := gomicro.Ask(ctx, client, agent, "What changed?", halfhalt.Execution{})
//
// It does not import Go Micro. The compiler infers Go Micro's types, and their fields are found by name, so this
// package neither pins a version nor brings in its dependencies.
package gomicro

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"halfhalt.example/halfhalt"
)

// Agent is the part of Go Micro's agent.Agent that [Ask] needs.
type Agent[Response any] interface {
	Name() string
	Ask(ctx context.Context, message string) (*Response, error)
}

// Ask is agent.Ask as one execution. The execution's agent and prompt are by default the agent's name and the message.
func Ask[Response any](
	ctx context.Context, client *halfhalt.Client, agent Agent[Response], message string, execution halfhalt.Execution,
) (response *Response, err error) {
	execution.Agent = cmp.Or(execution.Agent, agent.Name())
	if execution.Prompt == nil {
		execution.Prompt = message
	}
	_, err = halfhalt.Execute(ctx, client, execution, func(ctx context.Context) (string, error) {
		var err error
		response, err = agent.Ask(ctx, message)
		return get[string](response, "Reply"), err
	})
	return response, err
}

// WrapTool is an ai.ToolWrapper. It watches the calls of runs that began with [Ask] or [halfhalt.Execute], and
// passes all others through. Register it first, so that it sees what the model sees.
func WrapTool[Handler ~func(context.Context, Call) Result, Call, Result any](next Handler) Handler {
	return func(ctx context.Context, call Call) (result Result) {
		tool := halfhalt.Tool{Name: get[string](&call, "Name"), CallID: get[string](&call, "ID")}
		if input := get[map[string]any](&call, "Input"); input != nil {
			tool.Args = input
		}
		if tool.Name == "request_input" {
			tool.Kind = halfhalt.Human
		}
		var own error
		ran := false
		_, err := halfhalt.Call(ctx, tool, func(ctx context.Context) (string, error) {
			result, ran = next(ctx, call), true
			halfhalt.Retried(ctx, get[int](&result, "Attempts"))
			own = failure(&result)
			return get[string](&result, "Content"), own
		})
		if !ran || err != own {
			refuse(&result, tool.CallID, err)
		}
		if nudges := halfhalt.Current(ctx).Nudges(); len(nudges) > 0 {
			nudge(&result, strings.Join(nudges, "\n"))
		}
		return result
	}
}

// failure reads a result as Go Micro does: a guardrail sets Refused, and an error is a key of the value.
func failure(result any) error {
	var message string
	switch value := get[any](result, "Value").(type) {
	case map[string]string:
		message = value["error"]
	case map[string]any:
		message, _ = value["error"].(string)
	default:
		var decoded struct{ Error string }
		if content := get[string](result, "Content"); strings.HasPrefix(content, `{"error"`) {
			_ = json.Unmarshal([]byte(content), &decoded)
		}
		message = decoded.Error
	}
	switch refused := get[string](result, "Refused"); {
	case refused == "approval":
		return &halfhalt.Refusal{Reason: halfhalt.Deferred, Text: cmp.Or(message, refused)}
	case refused != "":
		return &halfhalt.Refusal{Reason: halfhalt.Blocked, Text: cmp.Or(message, refused)}
	case message != "":
		return errors.New(message)
	}
	return nil
}

func refuse(result any, id string, err error) {
	reason := "cancelled"
	if refusal, ok := errors.AsType[*halfhalt.Refusal](err); ok {
		reason = refusal.Reason
	}
	value := map[string]string{"error": fmt.Sprint(err)}
	content, _ := json.Marshal(value)
	set(result, "ID", id)
	set(result, "Value", value)
	set(result, "Content", string(content))
	set(result, "Refused", reason)
}

// nudge rides on a result, since Go Micro has no hook on the model's request. Most providers show the model Content,
// but some show it Value.
func nudge(result any, text string) {
	set(result, "Content", get[string](result, "Content")+"\n\n"+text)
	nudged := map[string]any{"halfhalt": text}
	switch value := get[any](result, "Value").(type) {
	case map[string]any:
		maps.Copy(nudged, value)
	case map[string]string:
		for key, item := range value {
			nudged[key] = item
		}
	default:
		nudged["result"] = value
	}
	set(result, "Value", nudged)
}

func field(pointer any, name string) reflect.Value {
	if v := reflect.ValueOf(pointer).Elem(); v.Kind() == reflect.Struct {
		return v.FieldByName(name)
	}
	return reflect.Value{}
}

// get gives the zero value for a field that this version of Go Micro lacks.
func get[T any](pointer any, name string) (value T) {
	if f := field(pointer, name); f.IsValid() {
		value, _ = f.Interface().(T)
	}
	return value
}

func set(pointer any, name string, value any) {
	if f, v := field(pointer, name), reflect.ValueOf(value); f.CanSet() && v.Type().AssignableTo(f.Type()) {
		f.Set(v)
	}
}
