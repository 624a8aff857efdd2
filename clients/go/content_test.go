package halfhalt

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

type secret string

func (secret) MarshalText() ([]byte, error) { return []byte("hidden"), nil }

type touchy struct{}

func (touchy) MarshalJSON() ([]byte, error) { panic("no") }

type shrinker struct{ list *[]any }

func (s shrinker) Error() string { *s.list = nil; return "" }

type node struct{ Next *node }

type inner struct{ N int }

func TestSnapshotsOfOrdinaryValues(t *testing.T) {
	for _, test := range []struct {
		value any
		want  string
	}{
		{object{"b": []any{1, 2.5, nil, true}, "a": "x"}, `{"a":"x","b":[1,2.5,null,true]}`},
		{map[int]*string{1: nil}, `{"1":null}`},
		{struct {
			inner
			Query string `json:"query,omitempty"`
			Token string `json:"-"`
			Key   secret
			mu    *sync.Mutex
		}{inner{1}, "q", "t", "k", nil}, `{"Key":"hidden","inner":{"N":1},"query":"q"}`},
		{json.RawMessage(`{"id": 1234567890123456789, "x": 1e999}`), `{"id":1234567890123456789,"x":"1e999"}`},
		{[]any{math.NaN(), []byte("text"), errors.New("bad"), "\xff"}, `["NaN","text","bad","\ufffd"]`},
		{time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC), `"2020-01-02T00:00:00Z"`},
	} {
		got := snapshot(test.value)
		equal(t, []any{string(got.json), got.partial}, []any{test.want, false})
	}
}

func TestSnapshotsOfAwkwardValuesAreSmallAndPartial(t *testing.T) {
	ring, self, wide := &node{}, object{}, map[int]int{}
	ring.Next, self["self"] = ring, self
	var pointer, bomb any
	pointer = &pointer
	for range 15 {
		bomb = []any{bomb, bomb, bomb, bomb, bomb, bomb, bomb, bomb}
	}
	for i := range 10_000 {
		wide[i] = i
	}
	shrinking := []any{nil, 2}
	shrinking[0] = shrinker{&shrinking}
	huge := strings.Repeat("\x00", 3<<20)
	for name, value := range (object{
		"ring": ring, "self": self, "pointer": pointer, "bomb": bomb, "wide": wide, "long": make([]int, 1<<20),
		"strings": slices.Repeat([]string{huge}, 10_000), "bytes": []byte(huge), "channel": make(chan int),
		"shrinking": &shrinking, "func": t.Error, "panic": touchy{}, "private": struct{ n int }{1},
		"half private": struct{ Name, page string }{}, "reader": object{"body": strings.NewReader("a")},
		"key": map[string]int{"\xff": 1}, "left out": struct {
			Name string
			Rows []int `json:"-"`
		}{},
	}) {
		got := snapshot(value)
		if !got.partial || !json.Valid(got.json) || len(got.json) > maxContent {
			t.Errorf("%s: partial %v, %d bytes", name, got.partial, len(got.json))
		}
	}
}

func TestWhatIsCutStillCounts(t *testing.T) {
	page := func(middle string) content {
		value := object{}
		for i := range 20 {
			value[fmt.Sprint(i)] = strings.Repeat("é", 10_000) + middle + strings.Repeat("é", 10_000)
		}
		return snapshot(value)
	}
	a := page("a")
	if a.partial || string(a.json) != string(page("a").json) || string(a.json) == string(page("b").json) {
		t.Error("equal values must give equal content, and different ones different content")
	}
}
