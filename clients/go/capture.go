package halfhalt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"halfhalt.example/halfhalt/internal/secrets"
)

// Capture says how much of each prompt, argument, result and error may leave the process. Secrets in it are masked.
type Capture string

const (
	CaptureNone    Capture = "none"    // no text
	CapturePreview Capture = "preview" // the first 160 characters
	CaptureFull    Capture = "full"    // the first 16,384
)

const (
	lookAhead = 200 // a secret that begins inside the preview must be seen whole enough to be recognised
	maxFormer = 64  // secrets that have left the environment, and may yet turn up in a result
)

var captureChars = map[Capture]int{CaptureNone: 0, CapturePreview: 160, CaptureFull: 16 << 10}

// sealer decides what leaves the process of an event's content.
type sealer struct {
	chars  int
	mask   func(string) string
	log    *slog.Logger
	warned sync.Once

	mu          sync.Mutex
	environment []string
	known       []string
}

func newSealer(options Options, log *slog.Logger) (*sealer, error) {
	chosen := strings.ToLower(strings.TrimSpace(cmp.Or(string(options.Capture), os.Getenv("HALFHALT_CAPTURE"))))
	chars, valid := captureChars[cmp.Or(Capture(chosen), CapturePreview)]
	if !valid {
		return nil, fmt.Errorf("halfhalt: Capture (or HALFHALT_CAPTURE) must be none, preview or full, not %.40q", chosen)
	}
	s := &sealer{chars: chars, mask: options.Mask, log: log}
	s.knownSecrets()
	return s, nil
}

// seal gives the content itself, for the daemon to fingerprint, if nothing of it has to be held back. Otherwise it
// gives a fingerprint, which complete fills in. Content that was cut or masked is never sent for the daemon to
// compare, since different values would look the same.
func (s *sealer) seal(c content, complete func(content, *fingerprint)) (json.RawMessage, fingerprint) {
	f := fingerprint{Partial: c.partial}
	if c.json == nil {
		return nil, f
	}
	shown := s.preview(c.text)
	if shown == c.text && c.unseen == 0 {
		return c.json, f
	}
	f.Exact, f.Size, f.Preview = c.hash(c.text), len(strings.TrimSpace(c.text)), shown
	f.Masked = f.Exact
	complete(c, &f)
	return nil, f
}

func (s *sealer) preview(text string) string {
	if s.chars == 0 {
		return ""
	}
	wanted := s.chars
	if s.mask != nil {
		wanted += lookAhead
	}
	known := s.knownSecrets()
	var shown, rest string
	for _, seen := range []int{wanted, wanted + lookAhead} { // more, if masking has made room
		shown, rest = splitAt(text, seen)
		after, _ := splitAt(rest, lookAhead)
		if shown = secrets.Masked(shown, after, known); rest == "" || utf8.RuneCountInString(shown) >= wanted {
			break
		}
	}
	if s.mask != nil {
		given, own := []rune(shown), []rune(s.own(shown))
		// The function may have drawn the end closer, where it was shown half of something.
		for n := 1; rest != "" && n <= min(lookAhead, len(given)) && len(own) > 0 && own[len(own)-1] == given[len(given)-n]; n++ {
			own = own[:len(own)-1]
		}
		shown = string(own)
	}
	if rest != "" || utf8.RuneCountInString(shown) > s.chars {
		shown, _ = splitAt(shown, s.chars-1)
		shown += "…"
	}
	return shown
}

func (s *sealer) labels(given map[string]string) map[string]string {
	kept := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(given))[:min(len(given), maxLabels)] {
		value, _ := splitAt(given[key], captureChars[CaptureFull])
		kept[name(key)] = name(s.own(secrets.MaskedLabel(name(key), value, s.knownSecrets())))
	}
	return kept
}

// dependency makes a name of what may be an address with a password in it.
func (s *sealer) dependency(given string) string {
	if given = name(given); strings.ContainsAny(given, "@=") {
		return name(secrets.MaskedLabel("", given, nil))
	}
	return given
}

// own withholds a text on which the user's function panics. The panic may quote it, so only its type is logged.
func (s *sealer) own(text string) (masked string) {
	if s.mask == nil {
		return text
	}
	defer func() {
		if cause := recover(); cause != nil {
			masked = secrets.Mask
			s.warned.Do(func() {
				s.log.Warn("halfhalt: Mask panicked, so the text is withheld", "panic", fmt.Sprintf("%T", cause))
			})
		}
	}()
	return s.mask(text)
}

// knownSecrets looks each time, since a variable may be set at any time.
func (s *sealer) knownSecrets() []string {
	environment := os.Environ()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(environment, s.environment) {
		known := secrets.Among(environment)
		former := slices.DeleteFunc(slices.Clone(s.known), func(value string) bool { return slices.Contains(known, value) })
		s.environment, s.known = environment, append(known, former[:min(len(former), maxFormer)]...)
	}
	return s.known
}

// splitAt cuts text after so many characters.
func splitAt(text string, chars int) (head, rest string) {
	for i := range text {
		if chars--; chars < 0 {
			return text[:i], text[i:]
		}
	}
	return text, ""
}
