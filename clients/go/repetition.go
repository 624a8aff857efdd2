package halfhalt

import (
	"bytes"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Notices a reply that has fallen into repeating itself. The protocol's `content/repetition.py` explains how, and
// this must agree with it.

const (
	blockBytes     = 128
	windowBytes    = 8 << 10
	lineStartBytes = 48
	itemNumber     = "\x01"

	// Bytes that may repeat, besides three copies of the unit.
	allowProse    = 1 << 10
	allowStanzas  = 3 << 9
	allowItems    = 2 << 10
	allowOneLine  = 3 << 10
	allowCode     = 8 << 10
	allowFiller   = 8 << 10
	allowSections = 16 << 10
	allowData     = 64 << 10
	allowAll      = math.MaxInt

	shortLine, shortSection, shortFiller, fewLines = 48, 100, 4, 3

	manyCopies = 160 // of one short line; people ask for a hundred or so
)

var (
	fenceStart = regexp.MustCompile("\n[ \t]{0,8}(?:```|~~~)")
	itemStart  = regexp.MustCompile(`(\n[ \t*#-]{0,8}(?:[A-Za-z]{1,16} )?)([0-9]{1,6})([.):*][ *\n])`)
	labelled   = regexp.MustCompile(`[A-Za-z] ` + itemNumber)
	signOfData = regexp.MustCompile(`[|{}<>=_\\\t]|["'][,:]|[A-Za-z][,;/][A-Za-z0-9]|\.\.\.\r?\n` +
		`|\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b|(?i:warning|error):` +
		`|(?i:\b(?:null|none|nil|nan|true|false)[^A-Za-z]+(?:null|none|nil|nan|true|false)\b)`)
	sentenceEnd = regexp.MustCompile(`[.?!]["'*)]*[\s\v]|[。？！।]`)
)

// repetition takes a reply piece by piece, in bounded memory. Its answer does not depend on where the pieces are cut.
type repetition struct {
	unit string // the text that repeats, once it has gone on for too long

	pending, window []byte
	inCode          bool
	period, streak  int // the last streak bytes are the same as those period bytes before them
	numbers         map[string]bool
	allowed         int // 0 until the unit has been looked at
}

// feed says whether the reply so far has fallen into repeating itself.
func (r *repetition) feed(text string) bool {
	if r.pending == nil {
		r.pending = append(make([]byte, 0, blockBytes), '\n')
	}
	for r.unit == "" && text != "" {
		taken := min(len(text), blockBytes-len(r.pending))
		if r.pending, text = append(r.pending, text[:taken]...), text[taken:]; len(r.pending) == blockBytes {
			end := bytes.LastIndexByte(r.pending, '\n')
			if end < blockBytes-lineStartBytes {
				end = blockBytes
			}
			r.read(r.pending[:end])
			r.pending = slices.Delete(r.pending, 0, end)
		}
	}
	return r.unit != ""
}

func (r *repetition) read(block []byte) {
	r.inCode = r.inCode != (len(fenceStart.FindAllIndex(block, -1))%2 == 1)
	items := itemStart.FindAllSubmatch(block, -1)
	if items != nil {
		block = itemStart.ReplaceAll(block, []byte("${1}"+itemNumber+"${3}"))
	}
	r.window = append(r.window[max(0, len(r.window)-windowBytes):], block...)
	if r.period == 0 || !bytes.HasSuffix(r.window[:len(r.window)-r.period], block) {
		r.period, r.streak, r.allowed, r.numbers = 0, 0, 0, nil
		earlier := bytes.LastIndex(r.window[:len(r.window)-1], block)
		if earlier < 0 {
			return
		}
		r.period, r.numbers = len(r.window)-len(block)-earlier, map[string]bool{}
	}
	r.streak += len(block)
	excess := r.streak - 2*r.period
	if r.allowed == 0 {
		for _, item := range items {
			r.numbers[string(item[2])] = true
		}
		if excess < allowProse {
			return
		}
		unit := r.currentUnit()
		r.allowed = allowance(unit, len(r.numbers) > strings.Count(unit, itemNumber), r.inCode)
	}
	if excess >= r.allowed {
		r.unit = strings.ReplaceAll(r.currentUnit(), itemNumber, "1")
	}
}

// currentUnit is from the start of a line or a sentence, if it has one.
func (r *repetition) currentUnit() string {
	unit := r.window[len(r.window)-r.period:]
	start := max(slices.IndexFunc(unit, utf8.RuneStart), 0)
	if line := bytes.IndexByte(unit, '\n'); line >= 0 {
		start = line + 1
	} else if sentence := bytes.Index(unit, []byte(". ")); sentence >= 0 {
		start = sentence + 2
	}
	return strings.ToValidUTF8(string(unit[start:])+string(unit[:start]), "")
}

// allowance is the larger, the more likely a healthy reply is to repeat such a unit.
func allowance(unit string, counts, inCode bool) int {
	if !strings.ContainsFunc(unit, isLetter) {
		if unit != "" && utf8.RuneCountInString(unit) <= shortFiller && !strings.ContainsAny(unit, "0123456789\x01\"',|[]{}") {
			return allowFiller
		}
		return allowAll
	}
	hasFence, hasLines, lines := strings.Contains(unit, "```"), strings.Contains(unit, "\n"), 0
	distinct := map[string]bool{}
	for line := range strings.SplitSeq(unit, "\n") {
		if strings.Trim(line, " \t\r") != "" {
			lines, distinct[line] = lines+1, true
		}
	}
	isProse := hasFence || !(inCode && hasLines) && readsAsProse(unit)
	isVerse := hasLines && len(unit) <= shortLine*lines
	switch {
	case counts && labelled.MatchString(unit):
		if isProse && len(unit) > shortSection {
			return allowSections
		}
		return allowAll
	case counts && (!isProse || isVerse):
		return allowAll
	case counts:
		return allowItems
	case !isProse && inCode && strings.Contains(unit, "(") && len(distinct) >= fewLines:
		return allowCode
	case !isProse:
		return allowData
	case (isVerse || hasFence) && len(distinct) > 1:
		return allowStanzas
	case isVerse || hasFence:
		return min(allowOneLine, max(allowProse, manyCopies*len(unit)))
	}
	return allowProse
}

func readsAsProse(unit string) bool {
	runes, letters, hasWords := []rune(unit), 0, false
	for i, r := range runes {
		if isLetter(r) {
			letters, hasWords = letters+1, hasWords || isLetter(runes[(i+1)%len(runes)])
		}
	}
	hasWords = hasWords && (strings.ContainsAny(unit, " \r\n") || len(runes) < len(unit))
	if !hasWords || 2*letters < len(runes) || signOfData.MatchString(unit+unit) {
		return false
	}
	return sentenceEnd.MatchString(unit+unit) || !strings.ContainsAny(unit, "0123456789:;")
}

func isLetter(r rune) bool { return unicode.IsLetter(r) || unicode.IsMark(r) }
