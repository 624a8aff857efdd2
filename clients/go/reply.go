package halfhalt

import (
	"regexp"
	"strings"
)

// What is read of a model's reply. It must agree with the protocol's `content/reply.py`.

const (
	maxReplyBytes  = 2 << 20 // several times what any model can write
	maxReasonChars = 1000
	blank          = " \t\n\v\f"
)

var (
	fenceLine  = regexp.MustCompile("^[ \t\ufeff]*(`{3,}|~{3,})([^`]*)$")
	answerLine = regexp.MustCompile("^[ \t\ufeff]*(?:(?:[-+*•]|#{1,6}|[0-9]{1,3}[.)])[ \t]+)?" +
		"(?:[*_]{0,2}(?i:thought)[*_]{0,2}:[*_ ]*)?[*_`]{0,3}(?i:intended)[*_`]{0,3} ?[:：][*_`]*")
	placeholder = regexp.MustCompile("^(?:<[^<>]*>|\\.\\.\\.|…)[`.]*$")
)

// sealReply is seal for a reply, which is read whole before any of it is cut or held back.
func (s *sealer) sealReply(text string) ([]byte, fingerprint) {
	c := snapshot(text)
	if len(text) > maxString { // the daemon could not read its middle
		c.unseen |= 1
	}
	text = text[:min(len(text), maxReplyBytes)]
	return s.seal(c, func(c content, f *fingerprint) {
		c.asOutput(f)
		f.Repeating = new(repetition).feed(text)
		if reason, found := intendedIn(text); found {
			reason, _ = splitAt(s.preview(reason), captureChars[CapturePreview])
			f.Intended = &reason
		}
	})
}

// intendedIn gives the reason on the first line that begins `INTENDED:`. A line does not count in a quote, a code
// block, or the reasoning or call that some models write between tags.
func intendedIn(text string) (reason string, found bool) {
	if !strings.Contains(strings.ToLower(text), "intended") {
		return "", false
	}
	fence := ""
	for rest := strings.NewReplacer("\r", "\n", "</think>", "</think>\n").Replace(text); rest != ""; {
		line, after, _ := strings.Cut(rest, "\n")
		mark := fenceLine.FindStringSubmatch(line)
		switch {
		case fence != "":
			if mark != nil && strings.HasPrefix(mark[1], fence) && strings.TrimSpace(mark[2]) == "" {
				fence = ""
			}
		case mark != nil:
			fence = mark[1]
		case strings.HasPrefix(line, "<think>"):
			_, after, _ = strings.Cut(rest, "</think>")
		case strings.HasPrefix(line, "<tool_call>"):
			_, after, _ = strings.Cut(rest, "</tool_call>")
			_, after, _ = strings.Cut(after, "\n")
		default:
			if begins := answerLine.FindString(line); begins != "" {
				reason, _, _ = strings.Cut(strings.TrimLeft(rest[len(begins):], blank), "\n")
				if reason = strings.Trim(reason, "*_ \t"); !placeholder.MatchString(reason) {
					if strings.Count(reason, "`")%2 == 1 {
						reason = strings.TrimSuffix(reason, "`")
					}
					reason, _ = splitAt(reason, maxReasonChars)
					return reason, true
				}
			}
		}
		rest = after
	}
	return "", false
}
