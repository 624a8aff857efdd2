package halfhalt

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The daemon's fingerprints say much more than these, which are for content that it does not get. They show a repeat,
// and what excuses one: that the call sleeps, or that the answer is "not yet".

const (
	edgeBytes          = 200
	shortBytes         = 400
	maxDelays          = 3
	minDelay, maxDelay = 2, 3_600_000 // seconds or milliseconds
	maxTimeBytes       = 32
)

var (
	sleeps = regexp.MustCompile(`leep[ (](?:-\w+ )?(\d{1,7})`)
	// A clock's time, or a duration as Go or a person writes it.
	aTime = regexp.MustCompile(`^(?:(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?` +
		`|(?:\d+m)?\d+(?:\.\d+)? ?(?:[mµun]?s|sec(?:ond)?s?)\b)`)
	noHits  = regexp.MustCompile(`\[\]|(?:^|[^\w.,])0 [a-z]|(?:total|count|hits)\W{1,3}0(?:$|[^\d.])`)
	answers = []struct{ says, words, anywhere string }{
		{"pending", `running pending queued progress inprogress processing waiting awaiting starting building deploying
			provisioning creating initializing scheduled still yet läuft ausstehend bearbeitung cours attente pendiente
			procesando pendente andamento corso`,
			"处理中 进行中 运行中 等待 処理中 実行中 待機 처리중 ыполняется жидани"},
		{"already", "already duplicate bereits", ""},
		{"nothing", `no not none nothing null empty zero kein keine nichts aucun aucune rien sin ningún nada nenhum nessun
			geen brak`, "没有 未找到 无结果 ありません 見つかり 없 ичего айдено"},
	}
)

// asInput completes the fingerprint of a prompt or of arguments.
func (c content) asInput(f *fingerprint) {
	var args map[string]any
	if json.Unmarshal([]byte(c.text), &args) != nil {
		args = map[string]any{"": c.text}
	}
	for _, key := range slices.Sorted(maps.Keys(args)) {
		delay, _ := args[key].(float64)
		if command, ok := args[key].(string); ok {
			if match := sleeps.FindStringSubmatch(command); match != nil {
				delay, _ = strconv.ParseFloat(match[1], 64)
			}
		}
		if minDelay <= delay && delay <= maxDelay && len(f.Delays) < maxDelays {
			f.Delays = append(f.Delays, delay)
		}
	}
}

// asOutput completes the fingerprint of a result, a reply or an error.
func (c content) asOutput(f *fingerprint) {
	f.Masked = c.hash(withoutTimes(c.text))
	if len(c.text) <= shortBytes {
		f.Says = says(strings.ToLower(c.text))
	}
}

func withoutTimes(text string) string {
	var kept strings.Builder
	from := 0
	for i := 0; i < len(text); i++ {
		// Only a number that stands alone: one inside a word may be part of an id.
		if !isDigit(text[i]) || i > 0 && isInWord(text[i-1]) {
			continue
		}
		found, rest := "", strings.TrimLeft(text[i:], "0123456789.")
		if rest != "" && strings.IndexByte(":- msun\xc2", rest[0]) >= 0 { // the pattern is slow, and most numbers are no times
			found = aTime.FindString(text[i:min(i+maxTimeBytes, len(text))])
		}
		if found == "" {
			i = len(text) - len(rest)
			continue
		}
		kept.WriteString(text[from:i] + "\x00")
		from, i = i+len(found), i+len(found)-1
	}
	return kept.String() + text[from:]
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isInWord(c byte) bool {
	return unicode.IsLetter(rune(c)) || isDigit(c) || strings.IndexByte("_-+/", c) >= 0
}

func says(text string) string {
	said := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) })
	for _, answer := range answers {
		if slices.ContainsFunc(strings.Fields(answer.words), func(word string) bool { return slices.Contains(said, word) }) ||
			slices.ContainsFunc(strings.Fields(answer.anywhere), func(part string) bool { return strings.Contains(text, part) }) {
			return answer.says
		}
	}
	if len(said) == 0 && !strings.ContainsFunc(text, unicode.IsDigit) || noHits.MatchString(text) {
		return "nothing"
	}
	return ""
}

// edges are the start and the end, where an error says what went wrong.
func edges(text string) string {
	if len(text) <= 2*edgeBytes {
		return text
	}
	return text[:edgeBytes] + "\n" + text[len(text)-edgeBytes:]
}
