package secrets

import (
	"slices"
	"strings"
)

const (
	no = iota
	likely
	sure
)

// The groups of link.
const (
	passed = iota + 1
	assigned
	tagged
	spaced
)

const (
	maxName      = 64
	before, past = 80, 300 // how much around a name is read to judge its value
	minLikely    = 8
	minSpoken    = 6
)

var (
	// A name is sure if it ends like this, or if its last word is one of the next.
	sureEndings = strings.Fields(`password passwords passwd passphrase passcode secret secrets token credential credentials apikey
		accesskey secretkey privatekey accountkey authkey authorization cookie signature mnemonic
		storepass keypass requirepass masterauth passwort kennwort contraseña senha wachtwoord пароль 密码
		密钥 パスワード 비밀번호`)
	sureWords     = strings.Fields(`key pass pwd pw psk auth creds pin otp cvv jwt pat`) // alone, these are only likely
	likelyWords   = strings.Fields(`keys tokens sig salt pepper hmac sid sessionid jsessionid phpsessid webhook seed`)
	afterthoughts = strings.Fields(`value val base b hex str string plain raw data hash prod dev test old new confirmation`)
	aboutASecret  = strings.Fields(`id ids name names file path dir url uri type ref arn env field length version endpoint`)
	otherKeys     = strings.Fields(`primary foreign sort sorting partition cache public pub idempotency object s row hash range
		group index lookup unique dict map issue project routing natural surrogate meta hot short parent
		first last next by is has parameter tag setting`)
	hints = strings.Fields(`pass pw secret token key cred auth cookie sig mnemonic psk pin otp cvv jwt _pat salt pepper hmac
		sid sessionid webhook seed kennwort contraseña senha wachtwoord пароль 密码 密钥 パスワード 비밀번호`)

	camel = lazy(`([a-z])([A-Z])|([A-Z])([A-Z][a-z])`)
	// Each group is one way to give a name its value.
	link = anchored(`(\]?["']?(?: ?[=!]==? |\(|, ?(?:default=)?))` +
		`|((?:: ?[\w&.\[\]| ]{1,30} | string |\[\d{0,4}\] ?)= |["'\x60*\]]{0,3}[ \t]{0,40}(?::=|=>|\?=|<-|=|:(?:\*\*)?)[ \t]{0,40}` +
		`(?:[|>]-?\r?\n[ \t]{1,40})?)` +
		`|(>\s{0,40})` +
		`|(["'\x60*]{0,2}(?: for \S{1,40}(?: is)?:?| is:?| provided:| was| to| \|)?[ \t]{1,8})`)
	pairLink = anchored(`["',;\s\]][^{}]{0,100}?(?:[Vv]alue|VALUE|text)["']?\s{0,8}[:=]\s{0,8}` +
		`|["']>|</\w{1,20}>\s{0,40}<(?i:\w{0,12}value|string)>`)
	pairBegins = lazy(`(?i)(?:name|key|id|field|label|selector|element)["']?\s{0,8}[:=>]\s{0,8}["']?[\w/#\[= -]{0,60}$`)
	valueFirst = lazy(`"(?i:value)": ?"((?:[^"\\]|\\.){1,400})",\s{0,40}"(?i:name|key)": ?"([\w./-]{1,64})"`)
	inQuotes   = anchored(`(?:[\w.]{1,40}\(|[bfru@])?(?:"{3}\s*([^"]+)|"((?:[^"\\]|\\.)*)|'([^']*)|\x60([^\x60]*))|\[([^\]]*)|\{([^}]*)`)
	bare       = anchored(`(?:(?i:bearer|basic|token) )?[,;&]?(?:[^\s"'\x60\\<,;&]|\\[^nrt"'\\]|<[^/])+`)
	more       = anchored(`[,;&]{1,8}(?:[^\s"'\x60\\<,;&]|\\[^nrt"'\\]|<[^/])+`)
	line       = anchored(`(?:="[^\s",}][^"\r\n]*"|[^\r\n"'\\])+`)
	nextField  = anchored(`[,;&][\w.-]{1,40}[=:]|&&`)
	// It only says where the secret is to come from, as $TOKEN does.
	standIn = anchored(`(?:(?i:bearer|basic|token) ?)?(?:\$[A-Z_]+\d?|\$[{(].*|%[A-Z_]+%|%s|\{\{.*|\{[a-z_.]*\}?|<[\w -]+>?|\*+)?$`)
	code    = anchored(`(?i:true|false|null|none|nil|undefined|str|string|int|bool|bytes|any|await|new|lambda)(?:$|[\s,;:)}\]\\])` +
		`|[a-z_][A-Za-z_.]{2,60}[(\[]|Optional\[|(?:self|this|os|process|settings|config|args|var)\.|[=:>|)}\]]`)
	// A prompt's closing quote, or a call that is given a variable's name.
	notAValue = anchored(`["'][,)}\]]{1,8}(?:[\s\\"']|$)|[\w.]{1,40}\(["'][A-Z]{1,40}_[A-Z_]{1,40}["']`)
	path      = anchored(`(?:~|\.{0,2})/(?:[a-z_.-]+|Users)(?:/|$)|[A-Z]:\\`)
)

// namedSecrets finds those that are given a name: in a variable, a field, a flag, a header or a sentence.
func namedSecrets(text, lower string) (spans []span) {
	for end := 0; end < len(text); end++ {
		start := end
		for end < len(text) && (isAlnum(text[end]) || text[end] > 127 || strings.IndexByte("_.-", text[end]) >= 0) {
			end++
		}
		start = max(start, end-maxName)
		hinted := func(hint string) bool { return strings.Contains(lower[start:end], hint) }
		if end-start < 2 || !slices.ContainsFunc(hints, hinted) || rank(text[start:end]) == no {
			continue
		}
		// Many a value is read and then let pass, so it is judged by its start before all of it is read.
		origin := max(start-before, 0)
		if _, found := valueOf(text[origin:min(end+past, len(text))], start-origin, end-origin); found {
			if value, found := valueOf(text, start, end); found {
				spans, end = append(spans, value), value.end-1
			}
		}
	}
	if strings.Contains(lower, `"value"`) {
		for _, pair := range valueFirst().FindAllStringSubmatchIndex(text, -1) {
			if rank(text[pair[4]:pair[5]]) == sure {
				spans = append(spans, span{pair[2], pair[3]})
			}
		}
	}
	return spans
}

func isSecretVariable(name, value string) bool {
	r := rank(name[max(len(name)-maxName, 0):])
	plain := path().MatchString(value) ||
		slices.Contains([]string{"enabled", "disabled", "default", "required"}, lowerASCII(value))
	return !plain && (r == sure || r == likely && couldBeKey(value, minLikely))
}

func rank(name string) int {
	name = lowerASCII(camel().ReplaceAllString(name, "$1$3 $2$4"))
	words := strings.FieldsFunc(name, func(r rune) bool { return notLetter(r) && r <= 127 })
	for len(words) > 1 && slices.Contains(afterthoughts, words[len(words)-1]) {
		words = words[:len(words)-1]
	}
	n := len(words)
	switch {
	case n == 0 || slices.Contains(aboutASecret, words[n-1]):
		return no
	case n > 1 && words[n-1] == "key" && slices.Contains(otherKeys, words[n-2]):
		return no
	case endsWith(strings.Join(words, ""), sureEndings...) || n > 1 && slices.Contains(sureWords, words[n-1]):
		return sure
	}
	for _, word := range words {
		if slices.Contains(sureWords, word) || slices.Contains(likelyWords, word) || endsWith(word, sureEndings...) {
			return likely
		}
	}
	return no
}

// valueOf finds the value that is given to the name at start:end, if it may be a secret.
func valueOf(text string, start, end int) (value span, secret bool) {
	name, lead := lowerASCII(text[start:end]), text[max(start-before, 0):start]
	way, joint := assigned, pairLink().FindString(text[end:])
	if joint == "" || !pairBegins().MatchString(lead) {
		var s span
		way, s = lastGroup(link().FindStringSubmatchIndex(text[end:]))
		joint = s.of(text[end:])
	}
	if way == 0 || way == tagged && !endsWith(lead, "<", ":") {
		return value, false
	}
	flag := strings.HasPrefix(name, "-") || endsWith(lead, "ENV ", "set ", "setx ", "setenv ")

	at := end + len(joint)
	quote, inside := lastGroup(inQuotes().FindStringSubmatchIndex(text[at:]))
	switch {
	case quote > 0:
		value = span{at + inside.start, at + inside.end}
		if notAValue().MatchString(text[at:]) || way != assigned && (text[at] == '[' || text[at] == '{') {
			return value, false
		}
	case way != passed && !(flag && strings.HasPrefix(text[at:], "-")):
		wholeLine := way == assigned && endsWith(name, "authorization", "cookie", "phrase", "mnemonic")
		value = span{at, at + bareLength(text[at:], wholeLine)}
		if lowerASCII(value.of(text)) == name {
			return value, false
		}
	default:
		return value, false
	}

	given := value.of(text)
	inQuery := endsWith(lead, "?", "&", ";") && joint == "="
	qualified := endsWith(lowerASCII(lead), "api ", "access ", "secret ", "private ")
	password := slices.Contains([]string{"pass", "pwd", "pw"}, strings.TrimLeft(name, "-")) &&
		len(given) >= minSpoken && given[0] != '/'
	switch {
	case standIn().MatchString(given):
		return value, false
	case rank(text[start:end]) == likely && !inQuery && !qualified && !password:
		return value, couldBeKey(given, minLikely)
	case way == spaced && !flag:
		return value, couldBeKey(given, minSpoken) || quote > 0 && endsWith(name, "password", "secret")
	case endsWith(joint, ",", ", ") && !flag: // two arguments, or only two items of a list
		called := len(lead) > 1 && lead[len(lead)-2] == '('
		return value, joint[0] != ',' && (called || couldBeKey(given, minSpoken))
	}
	return value, true
}

// bareLength is that of the value without quotes with which text begins: 0 if it is code.
func bareLength(text string, wholeLine bool) int {
	if code().MatchString(text) {
		return 0
	}
	pattern := bare
	if wholeLine {
		pattern = line
	}
	end := 0
	for piece := pattern().FindString(text); piece != ""; piece = more().FindString(text[end:]) {
		if end += len(piece); nextField().MatchString(text[end:]) {
			break
		}
	}
	return len(strings.TrimRight(text[:end], ")}] "))
}

// couldBeKey tells whether it is a secret even where the name leaves doubt.
func couldBeKey(value string, least int) bool {
	value = value[:min(len(value), maxName)]
	mixed := strings.ContainsAny(value, "0123456789!@#%^+") && strings.ContainsFunc(lowerASCII(value), isLower)
	return mixed && len(value) >= least && !strings.Contains(value, " ") && !path().MatchString(value)
}
