package halfhalt

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxCauses = 32

var (
	faultOfStatus = map[int]string{
		401: "auth", 402: "quota", 403: "auth", 407: "auth", 408: "transient", 409: "unknown", 423: "transient",
		425: "transient", 429: "rate_limit", 499: "unknown", 501: "permanent", 505: "permanent",
	}
	statusInText = regexp.MustCompile(`(?:http[/\d.]{0,4}|status|code|error)[\s"':=(_]{0,4}([45]\d\d)\b|(?:^|: )([45]\d\d) [a-z]`)
	// Looked for in lower case, without spaces and underscores.
	limitPhrases  = strings.Fields("ratelimit toomanyrequests throttl slowdown resourceexhausted")
	outagePhrases = strings.Fields(`timedout timeout deadlineexceeded temporar unavailable overloaded connectionrefused
		connectionreset connectionclosed disconnected brokenpipe unreachable badgateway internalservererror tryagain
		islocked deadlock isbusy noroutetohost notready notyet`)
)

// describe fills in what an event says of err. This is the one place where its status and delay are read.
func (e *event) describe(s *sealer, err error) {
	broken := false
	for _, cause := range causesOf(err) {
		e.read(cause)
		switch cause.(type) {
		case *net.OpError, *net.DNSError:
			broken = true
		}
		broken = broken || cause == io.ErrUnexpectedEOF
	}
	e.Error, e.Output = s.seal(snapshot(err), func(c content, f *fingerprint) {
		c.asOutput(f)
		f.Fault = e.fault(c.text, broken)
	})
}

// causesOf is bounded, where errors.As would follow a cycle for ever. An error's methods may panic, as on a nil pointer.
func causesOf(err error) (causes []error) {
	defer func() { _ = recover() }()
	for waiting := []error{err}; len(waiting) > 0 && len(causes) < maxCauses; waiting = waiting[1:] {
		if waiting[0] != nil {
			causes = append(causes, waiting[0])
		}
		switch cause := waiting[0].(type) {
		case interface{ Unwrap() error }:
			waiting = append(waiting, cause.Unwrap())
		case interface{ Unwrap() []error }:
			waiting = append(waiting, cause.Unwrap()...)
		}
	}
	return causes
}

// read takes from one cause what the outer ones did not have. Client libraries keep it in methods or in fields.
func (e *event) read(cause error) {
	defer func() { _ = recover() }()
	kind := reflect.TypeOf(cause)
	if kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	if e.ErrorType == "" && kind.PkgPath() != "errors" && kind.PkgPath() != "fmt" {
		e.ErrorType = name(kind.String())
	}
	if own, ok := cause.(interface{ StatusCode() int }); ok {
		e.StatusCode = cmp.Or(e.StatusCode, min(max(own.StatusCode(), 0), 999))
	}
	if own, ok := cause.(interface{ HTTPStatusCode() int }); ok {
		e.takeStatus(own.HTTPStatusCode())
	}
	if own, ok := cause.(interface{ RetryAfter() time.Duration }); ok {
		e.RetryAfter = cmp.Or(e.RetryAfter, max(own.RetryAfter(), 0).Seconds())
	}
	if kind.Kind() != reflect.Struct {
		return
	}
	for _, fieldName := range []string{"StatusCode", "HTTPStatusCode", "Response", "RawResponse", "Code", "Header"} {
		field := reflect.Indirect(reflect.ValueOf(cause)).FieldByName(fieldName)
		if !field.IsValid() || field.IsZero() {
			continue
		}
		switch value := field.Interface().(type) {
		case int:
			e.takeStatus(value)
		case *http.Response:
			e.takeStatus(value.StatusCode)
			e.RetryAfter = cmp.Or(e.RetryAfter, retryAfter(value.Header))
		case http.Header:
			e.RetryAfter = cmp.Or(e.RetryAfter, retryAfter(value))
		}
	}
}

func (e *event) takeStatus(status int) {
	if e.StatusCode == 0 && 400 <= status && status <= 599 {
		e.StatusCode = status
	}
}

func retryAfter(header http.Header) float64 {
	delay, err := time.ParseDuration(header.Get("Retry-After-Ms") + "ms")
	if err != nil {
		delay, _ = time.ParseDuration(header.Get("Retry-After") + "s")
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil && delay == 0 {
		delay = time.Until(date)
	}
	return max(delay, 0).Seconds()
}

// fault classes an error whose text the daemon does not get. Status and delay count before words.
func (e *event) fault(text string, broken bool) string {
	text = strings.ToLower(edges(text))
	status := e.StatusCode
	if match := statusInText.FindStringSubmatch(text); status == 0 && match != nil {
		status, _ = strconv.Atoi(match[1] + match[2])
	}
	packed := strings.NewReplacer(" ", "", "_", "").Replace(text)
	has := func(phrase string) bool { return strings.Contains(packed, phrase) }
	switch {
	case e.RetryAfter > 0 && status < 500:
		return "rate_limit"
	case status == 429 && has("insufficientquota"):
		return "quota"
	case faultOfStatus[status] != "":
		return faultOfStatus[status]
	case status/100 == 4:
		return "permanent"
	case slices.ContainsFunc(limitPhrases, has):
		return "rate_limit"
	case status/100 == 5 || broken || slices.ContainsFunc(outagePhrases, has):
		return "transient"
	}
	return "unknown"
}
