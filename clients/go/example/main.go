// A scripted agent that repeats one search until halfhalt stops it. Start `halfhalt dev`, then `go run ./example`.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"halfhalt.example/halfhalt"
)

func main() {
	client, err := halfhalt.Connect(halfhalt.Options{Hooks: halfhalt.Hooks{
		OnLoopDetected: func(finding halfhalt.Finding) { fmt.Println("found:  ", finding.Message) },
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	execution := halfhalt.Execution{Agent: "go-example", Prompt: "Find the release notes."}
	answer, err := halfhalt.Execute(context.Background(), client, execution, research)
	if err != nil {
		fmt.Println("stopped:", err)
		return
	}
	fmt.Println(answer)
}

func research(ctx context.Context) (string, error) {
	for range 100 {
		reply, err := halfhalt.Step(ctx, halfhalt.Model{Name: "scripted"}, askModel)
		if err != nil || reply.Text != searching {
			return reply.Text, err
		}
		tool := halfhalt.Tool{Name: "search", Args: map[string]any{"query": "release notes"}}
		result, err := halfhalt.Call(ctx, tool, search)
		if refusal, ok := errors.AsType[*halfhalt.Refusal](err); ok {
			fmt.Println("refused:", refusal.Text) // a real agent gives this to the model as the result
		} else if err != nil {
			return "", err
		} else {
			fmt.Println("search: ", result)
		}
	}
	return "Nothing stopped this loop. Is the daemon running?", nil
}

const searching = "I will search for it."

func askModel(ctx context.Context, nudges []string) (halfhalt.Reply, error) {
	for _, nudge := range nudges {
		fmt.Println("nudged: ", nudge) // a real agent adds this to the model's request
	}
	time.Sleep(200 * time.Millisecond)
	if halfhalt.Final(ctx) { // a real agent turns tool use off
		return halfhalt.Reply{Text: "One search found no release notes. The changelog is left to try."}, nil
	}
	return halfhalt.Reply{Text: searching}, nil
}

func search(context.Context) (string, error) { return "No results.", nil }
