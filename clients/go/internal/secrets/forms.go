package secrets

import (
	"regexp"
	"slices"
	"strings"
)

const (
	gap      = `[ \t"',]{1,8}`    // between a command's words, also where they are a JSON list
	later    = `[^\n|;&]{0,200}?` // in the same command
	word     = `(?:"([^"\n]+)|'([^'\n]+)|([^\s"',-][^\s"']*))`
	next     = `(?:["'], ?|[ \t]{1,8}|=)` + word
	quoted   = `(?:"([^"\n]+)|'([^'\n]+))`
	prefixes = `sk rk ghp gho ghu ghs ghr github_pat glpat glrt gldt glptt glsa glc xoxa xoxb xoxc xoxd xoxe
		xoxp xoxr xoxs xapp whsec shpat shpss shpca shppa dop_v1 doo_v1 dor_v1 dckr_pat lin_api lsv2
		pplx gsk xai tvly nvapi pcsk sbp sb_secret sntrys sntryu pscale_pw pscale_tkn sq0atp sq0csp
		xkeysib tskey GOCSPX PMAK NRAK AGE-SECRET-KEY`
	// These also begin ordinary names, so more is asked of what follows.
	shortPrefixes = `hf npm pypi r8 ntn secret figd hvs hvb SG ya29`
)

// form is a secret that is known by its own form, or by its place in a URL, a command or a call.
type form struct {
	signs   []string // the pattern is tried only on a text with one of these words, if there are any
	least   int      // bytes of the secret, which is the group that took part
	pattern func() *regexp.Regexp
}

var forms = []form{
	newForm("", 1, `-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----((?s:.+?))(?:-----END|$)`),
	newForm("", 1, `://[^\s/:@"']{0,100}:(?:\d{1,5}[/?#,]|([^\s"'/]{1,200}|[^\s"'@]{1,200}(?:@[^\s"'/]{0,200})?)@)`),
	newForm("nats tls", 1, `\b(?:nats|tls)://([^\s/:@]{1,200})@`),
	newForm("", 1, `://([\w-]{16,200})[@:][^\d]`),
	newForm("tcp unix", 1, `\w:([^\s"':]{1,200})@(?:tcp|unix)\(`),
	newForm("sqlplus thin expdp impdp", 1, `(?:sqlplus|expdp|impdp|thin:)[^\n/]{1,60}/([^\s"'@]{1,200})`),
	newForm("hooks webhooks", 1, `(?:hooks\.slack\.com/\w{1,20}|/api/webhooks|hooks\.zapier\.com/hooks/catch)/([\w/-]+)`),
	// The halves of something that a snapshot has cut through cannot be recognised.
	newForm("", 1, `\n<cut [a-z]{0,16}>\n([^\s\"']+)`),
	newForm("cut", 1, `(?:^|[\s"'])([^\s"']+)\n<cut [a-z]{0,16}>\n`),
	newForm("", 8, `\?code=([\w.%-]+)`),
	newForm("", 8, `&code=([\w.%-]+)`),
	newForm("", 1, `:(AA[\w-]{30,})`),
	newForm("", 1, `(eyJ[A-Za-z0-9]{5}[\w-]{3,400}\.[\w.-]{8,})`),
	newForm("", 1, `(AKIA[A-Z0-9]{16})`),
	newForm("", 1, `(ASIA[A-Z0-9]{16})`),
	newForm("", 1, `(AIza[\w-]{30,})`),
	newForm("", 1, `(ATATT[\w=-]{20,})`),
	newForm("", 1, `(SU[A-Z2-7]{56})`),
	newForm("", 1, `(SA[A-Z2-7]{56})`),
	newForm("", 1, `(SO[A-Z2-7]{56})`),
	newForm(prefixes, 19, `(?:^|[^\w-])(`+either(prefixes)+`[_-](?:[a-z_-]{0,40}[A-Z0-9]|[a-z_-]{0,12}[a-z]{16})[\w-]*)`),
	newForm(shortPrefixes, 1, `\b(`+either(shortPrefixes)+`[_.-][A-Za-z0-9]{20}[\w.-]*)`),
	newForm("bearer basic", 8, `\b(?i:bearer|basic)[ +]([\w.~+/-]{0,40}?(?:\d|[a-z][A-Z]{2}|[A-Z]{2}[a-z]|[a-z]{24})[\w.~+/=-]*)`),
	option("curl xh", "-[a-zA-Z]{0,4}[uU] -a --user --proxy-user", `[ ="',]{0,8}[^\s:"']{0,100}:([^\s"']+)`),
	newForm("", 1, `http (?:\S{1,100} ){0,3}(?:-a|--auth)[ =]["']?[^\s:]{1,100}:([^\s"']+)`),
	option("curl", "-b --oauth2-bearer", next),
	option("mysql mysqldump mysqladmin mysqlimport mysqlsh mariadb 7z 7za rar unrar", "-p", word),
	option("sshpass", "-p", `(?:["'], ?| {0,8})`+word),
	option("login mongo mongosh mongodump mongorestore cqlsh twine", "-p", next),
	option("sqlcmd bcp isql zip unzip mosquitto_pub mosquitto_sub ipmitool", "-P", next),
	option("redis-cli valkey-cli", "-a", next),
	option("ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami add-generic-password", "-w", next),
	option("openssl", "-k -K -passin -passout", next),
	option("ssh-keygen", "-N -P", next),
	option("secret", "--body -b --value --secret-string", next),
	option("smbclient rpcclient", "-U --user", `[ ="',]{0,8}[^\s%]{1,100}%([^\s"']+)`),
	option("lftp", "-u", ` [^\s,]{1,100},(\S+)`),
	option("xfreerdp", "/p:", word),
	newForm("htpasswd", 1, `htpasswd -\w{0,4}b\w{0,4} (?:\S{1,200} ){1,2}`+word),
	newForm("net rabbitmqctl wpa", 1, `(?:\bnet user|wpa_passphrase|add_user|change_password) \S{1,100} `+word),
	newForm("vault", 1, `\bvault login `+word),
	newForm("securestring", 1, `ConvertTo-SecureString (?:-\w{1,20} ){0,3}`+word),
	newForm("sudo chpasswd passwd login", 1, `\b(?:echo|printf) (?:-\w )?["']?([^\n|]{1,200}?)["']? ?\| ?`+
		`(?:sudo -S|(?:sudo )?(?:ch)?passwd|[^\n|]{0,100}--(?:password-stdin|with-token))`),
	newForm("", 1, `getConnection\([^\n,]{1,200},[^\n,]{1,100}, ?`+quoted),
	newForm("identified", 1, `(?i)\bidentified (?:with \w{1,40} )?by `+word),
	newForm("auth login basicauth httpbasicauth httpdigestauth setbasicauth networkcredential authenticate bind", 1,
		`(?:(?i:auth)["']? ?[=:]? ?|\blogin|\.bind|Credential|authenticate)[(\[][^\n,()]{1,100}, ?`+quoted),
}

func newForm(signs string, least int, pattern string) form {
	f := form{least: least, pattern: lazy(pattern)}
	for sign := range strings.FieldsSeq(signs) {
		f.signs = append(f.signs, strings.FieldsFunc(lowerASCII(sign), notLetter)[0])
	}
	return f
}

func option(programs, flags, value string) form {
	return newForm(programs, 1, `\b`+either(programs)+`\b`+later+gap+either(flags)+value)
}

func either(words string) string { return "(?:" + strings.Join(strings.Fields(words), "|") + ")" }

func notLetter(r rune) bool { return r < 'a' || r > 'z' }

func formedSecrets(text, lower string) (spans []span) {
	said := map[string]bool{}
	for word := range strings.FieldsFuncSeq(lower, notLetter) {
		said[word] = true
	}
	for _, f := range forms {
		if f.signs != nil && !slices.ContainsFunc(f.signs, func(sign string) bool { return said[sign] }) {
			continue
		}
		if literal, _ := f.pattern().LiteralPrefix(); !strings.Contains(text, literal) {
			continue
		}
		for _, match := range f.pattern().FindAllStringSubmatchIndex(text, -1) {
			if n, s := lastGroup(match); n > 0 && s.end-s.start >= f.least && !standIn().MatchString(s.of(text)) {
				spans = append(spans, s)
			}
		}
	}
	return spans
}
