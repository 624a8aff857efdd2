package secrets

import (
	"strings"
	"unicode"
)

const (
	minRandom     = 20 // letters and digits
	minWord       = 3
	minHex        = 32
	gitHash       = 40
	minChanges    = 2
	charsPerPoint = 4 // chance scores about 0.8 for each character, and an identifier about -0.5
	joiners       = "+/_.~!@#$%^&*-"
)

var (
	// Each letter with those that commonly follow it in English and in code.
	followers = strings.Fields(`abcdfgiklmnprstuvwxy baeilorsu cacehiklorstuy dabdeilorsu eabcdefghilmnopqrstuvwxy faefilortu
		gaeghilnorsu haeiortu iabcdefglmnoprstvxz jeou kaeis ladeilopstuy mabeilmopsu nacdefgiklnopstuvy
		oabcdfgiklmnoprstuvwx paehiloprstuy qu racdefgiklmnoprstuvy sacehiklmopstuwy tacdefhilmnoprstuwy
		uabcdegilmnprst vaeio waehinors xeipt yceilmnpst zaei`)

	tokenPart   = lazy(`[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[A-Za-z0-9]+`)
	hexadecimal = anchored(`(?:0x)?([0-9a-fA-F-]{7,})$`)
	digestLabel = lazy(`(?i)(?:commit|sha-?\d*|md5|hash|digest|sum|etag|(?:\b|_)id)\W{1,6}$`)
)

// randomTokens finds what looks like chance, as opposed to words, paths, identifiers and the usual hashes.
func randomTokens(text string) (spans []span) {
	for end := 0; end < len(text); end++ {
		start, changes, run, longest := end, 0, 0, 0
		for ; end < len(text) && (isAlnum(text[end]) || strings.IndexByte(joiners, text[end]) >= 0); end++ {
			if run++; !isAlnum(text[end]) {
				run = 0
			}
			if longest = max(longest, run); run > 1 && changesClass(rune(text[end-1]), rune(text[end])) {
				changes++
			}
		}
		// Most are paths or dotted names, which this passes over quickly.
		if end-start >= minRandom && (changes >= minChanges || longest >= minRandom) {
			spans = append(spans, randomStretches(text, span{start, end})...)
		}
	}
	return spans
}

// A stretch is the parts of a token between its words and hashes.
func randomStretches(text string, token span) (spans []span) {
	var stretch span
	chars, score := 0, 0
	finish := func() {
		if chars >= minRandom && score*charsPerPoint >= chars {
			spans = append(spans, stretch)
		}
		chars, score = 0, 0
	}
	for _, match := range tokenPart().FindAllStringIndex(token.of(text), -1) {
		at := span{token.start + match[0], token.start + match[1]}
		part := at.of(text)
		if hex := hexadecimal().FindStringSubmatch(part); hex != nil {
			if finish(); isHexKey(text, hex[1], at) {
				spans = append(spans, at)
			}
		} else if points := pointsOf(part); isWord(part, points) {
			finish()
		} else {
			if chars == 0 {
				stretch = at
			}
			if len(part) >= minWord || !all(part, isLower) { // or it may be an ending: .py
				stretch.end = at.end
			}
			chars, score = chars+len(part), score+points
		}
	}
	finish()
	return spans
}

func changesClass(a, b rune) bool {
	return isLower(a) && unicode.IsUpper(b) || unicode.IsDigit(a) && unicode.IsLetter(b)
}

func pointsOf(part string) (points int) {
	for i := 1; i < len(part); i++ {
		switch a, b := rune(part[i-1]), rune(part[i]); {
		case a == b || unicode.IsDigit(a) && unicode.IsDigit(b):
		case unicode.IsDigit(b) || changesClass(a, b):
			points++
		case strings.ContainsRune(followers[unicode.ToLower(a)-'a'][1:], unicode.ToLower(b)):
			points--
		default:
			points += 2
		}
	}
	return points
}

// isWord also takes several words in camel case.
func isWord(part string, points int) bool {
	if all(part, unicode.IsLetter) && (all(part[1:], isLower) || all(part, unicode.IsUpper)) {
		return len(part) >= minWord && points < 0
	}
	return len(part) >= 8 && points*charsPerPoint <= -len(part)
}

// Nothing tells a key from a hash but its length, a label, or the two spaces that sha256sum prints.
func isHexKey(text, value string, at span) bool {
	mixed := !strings.Contains(value, "-") && !all(value, unicode.IsDigit) && !all(value, unicode.IsLetter)
	return mixed && len(value) >= minHex && len(value) != gitHash &&
		!digestLabel().MatchString(text[max(at.start-16, 0):at.start]) && !strings.HasPrefix(text[at.end:], "  ")
}

func all(text string, is func(rune) bool) bool { return strings.TrimLeftFunc(text, is) == "" }
