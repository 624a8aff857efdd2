package halfhalt

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

// The shapes of the errors of OpenAI's and Anthropic's clients, and of Google's.
type responseError struct {
	StatusCode int
	Response   *http.Response
}

type codeError struct {
	Code   int
	Header http.Header
}

type ring struct{}

func (*responseError) Error() string { return "monthly quota: invalid" }
func (codeError) Error() string      { return "it went wrong" }
func (ring) Error() string           { return "round" }
func (r ring) Unwrap() error         { return r }

func TestStatusAndDelayAreReadAndCountBeforeWords(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	server.Close()
	_, refused := http.Get(server.URL)
	answer := func(status int, header, value string) error {
		return fmt.Errorf("asking: %w", &responseError{status, &http.Response{Header: http.Header{header: {value}}}})
	}
	for _, test := range []struct {
		err  error
		want []any
	}{
		{answer(429, "Retry-After", "5"), []any{429, 5.0, "rate_limit"}},
		{answer(403, "Retry-After-Ms", "1500"), []any{403, 1.5, "rate_limit"}},
		{answer(503, "Retry-After", "Mon, 02 Jan 2006 15:04:05 GMT"), []any{503, 0.0, "transient"}},
		{answer(401, "Retry-After", "soon"), []any{401, 0.0, "auth"}},
		{errors.Join(errors.New("a"), codeError{500, http.Header{"Retry-After": {"2"}}}), []any{500, 2.0, "transient"}},
		{codeError{Code: 3}, []any{0, 0.0, "unknown"}},
		{refused, []any{0, 0.0, "transient"}},
		{errors.New(`POST "/v1": 404 Not Found`), []any{0, 0.0, "permanent"}},
		{(*responseError)(nil), []any{0, 0.0, "unknown"}},
		{ring{}, []any{0, 0.0, "unknown"}},
	} {
		e := &event{}
		e.describe(&sealer{}, test.err)
		equal(t, []any{e.StatusCode, e.RetryAfter, e.Output.Fault}, test.want)
		equal(t, refusedAs(t.Context(), test.err), "")
	}
}
