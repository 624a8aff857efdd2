// Package secrets masks the secrets in a text: by their names, by their forms, by their randomness, and by their values.
//
// It has the rules of the Python package halfhalt_protocol.secrets, and tests/protocol/secrets.json holds the two together.
package secrets

import (
	"cmp"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
)

const (
	// Mask stands where a secret was.
	Mask = "***"

	maxLayers = 4  // the text, and what it says with up to three layers of escapes undone
	minKnown  = 6  // a shorter value would be found in ordinary text
	knownBy   = 48 // bytes, so that a long value is recognised where the text is cut inside it
)

var (
	escape  = anchored(`\\(?:u[0-9a-fA-F]{4}|["'\\/nrt])|%[0-9a-fA-F]{2}|&(?:amp|quot);`)
	escaped = map[string]string{`\n`: "\n", `\r`: "\r", `\t`: "\t", "&amp;": "&", "&quot;": `"`}
)

type span struct{ start, end int }

func (s span) of(text string) string { return text[s.start:s.end] }

// Masked gives shown with its secrets masked. What comes after it helps to recognise them. known is from [Among].
func Masked(shown, after string, known []string) string {
	return masked(shown, find(shown+after, known, true, maxLayers))
}

// MaskedLabel leaves a value that only looks random, since labels are there to carry ids.
func MaskedLabel(name, value string, known []string) string {
	named := `"` + name + `":"`
	if slices.Contains(find(named+value, nil, false, maxLayers), span{len(named), len(named + value)}) {
		return Mask
	}
	return masked(value, find(value, known, false, maxLayers))
}

// Among gives the values of the variables that are named as secrets, and the secrets inside others, such as a URL's.
func Among(environment []string) (known []string) {
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		value = strings.TrimSpace(value)
		for _, s := range find(value, nil, false, maxLayers) {
			known = append(known, s.of(value))
		}
		if isSecretVariable(name, value) {
			known = append(known, value, strings.ReplaceAll(value, " ", "+")) // as a form is encoded
		}
	}
	for _, value := range known {
		plain, _ := unescape(value)
		known = append(known, plain)
	}
	slices.Sort(known)
	return slices.DeleteFunc(slices.Compact(known), func(value string) bool { return len(value) < minKnown })
}

func masked(text string, spans []span) string {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	position := 0
	for i, s := range spans {
		if s.start < len(text) && (i == 0 || s.start > position) {
			out.WriteString(text[position:s.start] + Mask)
		}
		if s.start < len(text) {
			position = max(position, s.end)
		}
	}
	return out.String() + text[min(position, len(text)):]
}

// Without guess, randomness alone makes no secret.
func find(text string, known []string, guess bool, layers int) []span {
	lower := lowerASCII(text)
	spans := slices.Concat(namedSecrets(text, lower), formedSecrets(text, lower), knownSecrets(text, known))
	if plain, place := unescape(text); layers > 1 && len(plain) < len(text) {
		for _, s := range find(plain, known, guess, layers-1) {
			spans = append(spans, span{place(s.start), place(s.end)})
		}
	} else if guess {
		spans = append(spans, randomTokens(text)...)
	}
	return spans
}

func knownSecrets(text string, known []string) (spans []span) {
	for _, value := range known {
		for end := 0; ; {
			at := strings.Index(text[end:], value[:min(len(value), knownBy)])
			if at < 0 {
				break
			}
			start := end + at
			for end = start; end < min(len(text), start+len(value)) && text[end] == value[end-start]; {
				end++
			}
			spans = append(spans, span{start, end})
		}
	}
	return spans
}

// unescape also gives a function from an offset in the plain text to that in text.
func unescape(text string) (string, func(int) int) {
	var plain []byte
	ends, shifts := []int{0}, []int{0}
	for i := 0; i < len(text); i++ {
		found := ""
		if c := text[i]; c == '\\' || c == '%' || c == '&' {
			found = escape().FindString(text[i:min(i+6, len(text))])
		}
		if found == "" {
			plain = append(plain, text[i])
			continue
		}
		switch number, _ := strconv.ParseUint(strings.TrimLeft(found, `%\u`), 16, 16); {
		case found[0] == '%':
			plain = append(plain, byte(number))
		case found[1] == 'u':
			plain = append(plain, string(rune(number))...)
		default:
			plain = append(plain, cmp.Or(escaped[found], found[1:])...)
		}
		i += len(found) - 1
		ends, shifts = append(ends, len(plain)), append(shifts, i+1-len(plain))
	}
	return string(plain), func(offset int) int { return offset + shifts[sort.SearchInts(ends, offset+1)-1] }
}

// lazy spares a program's start the patterns that it may never need.
func lazy(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func anchored(pattern string) func() *regexp.Regexp { return lazy("^(?:" + pattern + ")") }

// lastGroup gives the number of the last group that took part in a match, or 0.
func lastGroup(match []int) (int, span) {
	for n := len(match)/2 - 1; n > 0; n-- {
		if match[2*n] >= 0 {
			return n, span{match[2*n], match[2*n+1]}
		}
	}
	return 0, span{}
}

// lowerASCII keeps every byte in its place, which strings.ToLower does not.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}

func isLower(r rune) bool { return !notLetter(r) }

func isAlnum(c byte) bool { return '0' <= c && c <= '9' || isLower(rune(c|0x20)) }

func endsWith(text string, endings ...string) bool {
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(text, ending) })
}
