package halfhalt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"halfhalt.example/halfhalt/internal/secrets"
	"halfhalt.example/halfhalt/internal/testbed"
)

// vectors are those of the Python tests.
type vectors struct {
	Fill          map[string]string
	Hidden, Kept  []string
	Exact, Labels []struct {
		Name, Text, Shown string
		Environment       map[string]string
	}
}

func readVectors(t *testing.T) (v vectors) {
	data, err := os.ReadFile(filepath.Join(testbed.Root(), "tests/protocol/secrets.json"))
	err = errors.Join(err, json.Unmarshal(data, &v))
	text := string(data)
	for mark, value := range v.Fill {
		text = strings.ReplaceAll(text, mark, value)
	}
	if err = errors.Join(err, json.Unmarshal([]byte(text), &v)); err != nil || len(v.Hidden) == 0 {
		t.Fatal(err)
	}
	return v
}

func leaks(shown string) bool {
	return strings.Contains(shown, "FAKE") || strings.Contains(shown, "fake")
}

func TestTheSharedVectors(t *testing.T) {
	v := readVectors(t)
	s := &sealer{chars: 1000}
	for _, text := range v.Hidden {
		nested, _ := json.Marshal(object{"text": text})
		for _, value := range []any{text, object{"command": text}, object{"body": string(nested)}, url.PathEscape(text)} {
			if shown := s.preview(snapshot(value).text); leaks(shown) || !strings.Contains(shown, "***") {
				t.Errorf("not hidden: %q", shown)
			}
		}
		for chars := range len(text) {
			if shown := secrets.Masked(text[:chars], text[chars:], nil); leaks(shown) {
				t.Errorf("not hidden at the edge: %q", shown)
			}
		}
	}
	for _, text := range v.Kept {
		equal(t, s.preview(text), text)
		equal(t, s.preview(snapshot(object{"command": text}).text), snapshot(object{"command": text}).text)
	}
	for _, exact := range v.Exact {
		var environment []string
		for name, value := range exact.Environment {
			environment = append(environment, name+"="+value)
		}
		equal(t, secrets.Masked(exact.Text, "", secrets.Among(environment)), exact.Shown)
	}
	for _, label := range v.Labels {
		equal(t, s.labels(map[string]string{label.Name: label.Text})[label.Name], label.Shown)
	}
}

func FuzzPreview(f *testing.F) {
	for _, seed := range []string{"token=", `key:"\u12`, "%ff%2", "é://a:b@", "password \xff", "x\n<cut >\ny"} {
		f.Add(seed, uint8(5))
	}
	f.Fuzz(func(t *testing.T, text string, chars uint8) {
		s := &sealer{chars: int(chars), mask: strings.TrimSpace}
		_, print := s.seal(snapshot(text), content.asOutput)
		equal(t, utf8.RuneCountInString(print.Preview) <= int(chars), true)
		s.seal(snapshot(text), content.asInput)
		s.labels(map[string]string{text: text})
	})
}

// everywhere puts text in each place that takes some, and gives all that was sent.
func everywhere(g *rig, options Options, text string) string {
	g.client.sealer, _ = newSealer(options, slog.New(g.logs))
	Execute(context.Background(), g.client, Execution{Prompt: text}, func(ctx context.Context) (string, error) {
		Current(ctx).Progress(text)
		Current(ctx).UserMessage(text)
		Step(ctx, Model{}, func(context.Context, []string) (Reply, error) { return Reply{Text: text}, nil })
		Call(ctx, Tool{Args: object{text: text}}, func(context.Context) (string, error) { return text, nil })
		Call(ctx, Tool{}, func(ctx context.Context) (any, error) {
			Retry(ctx, Attempt{Err: errors.New(text)})
			return nil, errors.New(text)
		})
		return text, nil
	})
	sent, _ := json.Marshal(g.events(""))
	return string(sent)
}

func TestEachCaptureLevelSendsWhatItSays(t *testing.T) {
	text := "zqstart password=FAKE0fake " + strings.Repeat("é ", 100) + "zqlater" + strings.Repeat(" x", 30_000) + " zqend"
	for level, want := range map[string][]bool{" None": {false, false}, "": {true, false}, "FULL": {true, true}} {
		t.Setenv("HALFHALT_CAPTURE", level)
		withRig(t, Hooks{}, func(g *rig) {
			sent := everywhere(g, Options{}, text)
			equal(g, []bool{strings.Contains(sent, "zqstart"), strings.Contains(sent, "zqlater")}, want)
			equal(g, leaks(sent), false)
		})
	}
	withRig(t, Hooks{}, func(g *rig) {
		equal(g, strings.Contains(everywhere(g, Options{Capture: CaptureNone}, "zqshort"), "zq"), false)
	})
	_, err := Connect(Options{Capture: "all"})
	equal(t, fmt.Sprint(err), `halfhalt: Capture (or HALFHALT_CAPTURE) must be none, preview or full, not "all"`)
}

func TestTheEnvironmentsSecretsAreMaskedWheneverTheyWereSet(t *testing.T) {
	t.Setenv("EARLY_KEY", "zqearly")
	s, _ := newSealer(Options{}, nil)
	t.Setenv("EARLY_KEY", "")
	t.Setenv("LATE_TOKEN", "zqlate")
	equal(t, s.preview("zqearly and zqlate"), "*** and ***")
}

func TestLabelsAndDependenciesAreMasked(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.run(context.Background(), Execution{Labels: map[string]string{"token": "FAKE"}}, func(ctx context.Context) {
			call(ctx, Tool{Dependency: "postgres://app:FAKE@db"})
		})
		equal(g, leaks(fmt.Sprint(g.events(""))), false)
		equal(g, column(g.events("tool_started"), "dependency"), []any{"postgres://app:***@db"})
	})
}

func TestTheUsersMask(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		sent := everywhere(g, Options{Mask: strings.NewReplacer("Ada", "someone").Replace}, "Ada token=FAKE")
		equal(g, []bool{strings.Contains(sent, "someone token=***"), strings.Contains(sent, "Ada")}, []bool{true, false})
	})
	withRig(t, Hooks{}, func(g *rig) {
		equal(g, leaks(everywhere(g, Options{Mask: func(text string) string { panic(text) }}, "FAKE")), false)
		equal(g, g.logs.take(), []string{"halfhalt: Mask panicked, so the text is withheld panic=string"})
	})
	s := &sealer{chars: 160, mask: strings.NewReplacer(strings.Repeat("x", 50), "", "Ada Lovelace", "someone").Replace}
	for length := 100; length < 700; length++ {
		equal(t, strings.Contains(s.preview(strings.Repeat("x", length)+strings.Repeat(" Ada Lovelace, and more", 30)), "Ada"), false)
	}
}

func TestWhatIsNotSentStillTellsValuesApart(t *testing.T) {
	type tagged struct {
		Query string
		Token string `json:"-"`
	}
	long := strings.Repeat("line\n", 5000)
	for kind, value := range map[string]func(string) any{
		"masked":        func(s string) any { return object{"password": s} },
		"user's mask":   func(s string) any { return "user " + s },
		"past the edge": func(s string) any { return long + s + long },
		"tagged":        func(s string) any { return tagged{"q", s} },
		"own form":      func(s string) any { return []secret{secret(s)} },
		"not UTF-8":     func(s string) any { return string([]byte{s[0] | 0x80}) },
		"half a pair":   func(s string) any { return json.RawMessage(`"\ud80` + s + `"`) },
	} {
		for _, chars := range captureChars {
			s := &sealer{chars: chars, mask: strings.NewReplacer("user a", "user", "user b", "user").Replace}
			seal := func(difference string) uint64 {
				sent, f := s.seal(snapshot(value(difference)), content.asOutput)
				if sent != nil || f.Partial {
					t.Errorf("%s: sent %.40s, partial %v", kind, sent, f.Partial)
				}
				return f.Masked
			}
			if seal("a") != seal("a") || seal("a") == seal("b") {
				t.Errorf("%s at %d characters: only equal values must look equal", kind, chars)
			}
		}
	}
}

func TestAFingerprintIgnoresTimesAndKeepsWhatExcusesARepeat(t *testing.T) {
	s := &sealer{}
	output := func(text string) fingerprint { _, f := s.seal(snapshot(text), content.asOutput); return f }
	equal(t, output("ok at 2024-05-13T10:30:00.5Z in 1m2.5s").Masked, output("ok at 2024-05-13T10:31:07Z in 12ms").Masked)
	equal(t, output("row 12 of file-3s").Masked == output("row 12 of file-4s").Masked, false)
	equal(t, []string{output(`{"status":"PENDING"}`).Says, output("[]").Says, output("42").Says}, []string{"pending", "nothing", ""})
	_, f := s.seal(snapshot(object{"command": "sleep 30 && ls", "n": 1, "wait": 5}), content.asInput)
	equal(t, f.Delays, []float64{30, 5})
}

func TestOnlyNewProgressPutsOffADeadline(t *testing.T) {
	withRig(t, Hooks{}, func(g *rig) {
		g.in(func(ctx context.Context) {
			for deadline, want := range map[time.Duration][]float64{0: {0, 0, 0, 0, 0}, time.Hour: {1, 0, 1, 0, 1}} {
				Call(ctx, Tool{CallID: "c", Deadline: deadline}, func(ctx context.Context) (any, error) {
					var quiet []float64
					for _, text := range []string{"", "a", "a", "b", "a"} {
						time.Sleep(time.Second)
						Current(ctx).Progress(text)
						Current(ctx).locked(func() { quiet = append(quiet, scopeOf(ctx).work.quiet().Seconds()) })
					}
					equal(g, quiet, want)
					return nil, nil
				})
			}
		})
	})
}
