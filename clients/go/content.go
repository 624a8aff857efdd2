package halfhalt

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/zeebo/xxh3"
)

const (
	maxDepth   = 16
	maxItems   = 4000
	maxString  = 16 << 10
	minString  = 64
	maxText    = 64 << 10
	maxHashed  = 2 << 20
	maxContent = 128 << 10 // of JSON; an event has at most two pieces, and a message 512 KiB
)

var numberType = reflect.TypeFor[json.Number]()

// content is a prompt, arguments, a result or an error, as it was at one moment.
type content struct {
	json json.RawMessage
	text string // a string itself; of anything else, the JSON
	// unseen is a digest of what tells values apart and is not in the JSON, such as a field that is tagged "-".
	unseen uint64
	// partial says that some of the value was not looked at, so equal content does not prove equal values.
	partial bool
}

// snapshot encodes value at a bounded cost. json.Marshal alone would read all of a huge value, and give nothing
// for one that holds a cycle, a channel or a NaN.
func snapshot(value any) (taken content) {
	if value == nil {
		return content{}
	}
	defer func() {
		if recover() != nil { // a slice that shrank while it was read, say
			taken = content{json: json.RawMessage(`"<unreadable>"`), text: "<unreadable>", partial: true}
		}
	}()
	c := copier{items: maxItems, text: maxText, hashed: maxHashed}
	copied := c.copy(reflect.ValueOf(value), 0)
	data := encode(copied)
	if len(data) > maxContent {
		c.text, c.hashed = maxText, len(data)
		copied = c.cut(string(data))
		data = encode(copied)
	}
	text, isText := copied.(string)
	if !isText {
		text = string(data)
	}
	return content{data, text, c.unseen, c.partial}
}

func encode(copied any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // for previews
	_ = encoder.Encode(copied)   // a copy holds only what JSON can
	return bytes.TrimSpace(out.Bytes())
}

// hash stands for the content, given its text or a part of that. It has 53 bits, as on the wire, and is never 0.
func (c content) hash(text string) uint64 { return max(xxh3.HashStringSeed(text, c.unseen)>>11, 1) }

type copier struct {
	items, text, hashed int // what is left of each budget
	unseen              uint64
	partial             bool
}

func (c *copier) copy(v reflect.Value, depth int) (copied any) {
	c.items--
	if !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface) && v.IsNil() {
		return nil
	}
	if depth > maxDepth || c.items < -maxDepth {
		return c.opaque(v)
	}
	if v.Kind() == reflect.Interface {
		v = v.Elem()
		c.items++
		return c.copy(v, depth)
	}
	if own, ok := c.ownForm(v, depth); ok {
		if plain := reflect.Indirect(v); plain.Kind() == reflect.String && plain.Type() != numberType && own != plain.String() {
			c.note(plain.String()) // a secret's type shows every value alike
		}
		return own
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return c.cut(v.String())
	case kind == reflect.Bool:
		return v.Bool()
	case v.CanInt():
		return v.Int()
	case v.CanUint():
		return v.Uint()
	case v.CanFloat():
		if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return fmt.Sprint(f)
		}
		return v.Float()
	case kind == reflect.Pointer:
		return c.copy(v.Elem(), depth)
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return c.bytes(v.Bytes())
	case kind == reflect.Slice || kind == reflect.Array:
		return c.list(v, depth+1)
	case kind == reflect.Map:
		return c.mapping(v, depth+1)
	case kind == reflect.Struct:
		return c.fields(v, depth+1)
	}
	return c.opaque(v)
}

// ownForm asks a value how it wants to be seen, since it may hide a secret or keep all its state private.
func (c *copier) ownForm(v reflect.Value, depth int) (own any, ok bool) {
	if v.CanAddr() && v.Kind() != reflect.Pointer {
		v = v.Addr()
	}
	if !v.CanInterface() || v.NumMethod() == 0 {
		return nil, false
	}
	defer func() {
		if recover() != nil {
			own, ok = c.opaque(v), true
		}
	}()
	var data []byte
	var err error
	switch value := v.Interface().(type) {
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return n, true
		}
		return nil, false
	case error:
		return c.cut(value.Error()), true
	case json.Marshaler:
		if data, err = value.MarshalJSON(); err == nil && len(data) <= min(maxString, c.text) {
			decoder := json.NewDecoder(bytes.NewReader(data))
			decoder.UseNumber()
			if decoder.Decode(&own) == nil {
				if !utf8.Valid(data) || bytes.Contains(bytes.ToLower(data), []byte(`\ud`)) { // half a pair is lost too
					c.note(string(data))
				}
				return c.copy(reflect.ValueOf(own), depth), true
			}
		}
	case encoding.TextMarshaler:
		data, err = value.MarshalText()
	default:
		return nil, false
	}
	if err != nil {
		return c.opaque(v), true
	}
	return c.bytes(data), true
}

// cut keeps the ends of a long string, and a digest of the whole.
func (c *copier) cut(s string) string {
	if room := min(maxString, max(c.text, minString)); len(s) > room {
		digest := ""
		if c.mayHash(len(s)) {
			digest = letters(xxh3.HashString(s))
		}
		s = s[:room/2] + "\n<cut " + digest + ">\n" + s[len(s)-room/2:]
	} else if !utf8.ValidString(s) { // JSON spells every such byte alike
		c.note(s)
	}
	c.text -= len(s)
	return s
}

// note makes text count that the copy does not hold.
func (c *copier) note(text string) {
	if c.mayHash(len(text)) {
		c.unseen = xxh3.HashStringSeed(text, c.unseen)
	}
}

func (c *copier) bytes(data []byte) string {
	if !c.mayHash(len(data)) {
		return fmt.Sprintf("<%d bytes>", len(data))
	}
	if !utf8.Valid(data) {
		return fmt.Sprintf("<%d bytes %s>", len(data), letters(xxh3.Hash(data)))
	}
	return c.cut(string(data))
}

func (c *copier) mayHash(size int) bool {
	if size > c.hashed {
		c.partial = true
		return false
	}
	c.hashed -= size
	return true
}

func (c *copier) list(v reflect.Value, depth int) []any {
	list := []any{}
	for i := range v.Len() {
		if c.items <= 0 {
			c.partial = true
			return append(list, fmt.Sprintf("<%d items>", v.Len()))
		}
		list = append(list, c.copy(v.Index(i), depth))
	}
	return list
}

func (c *copier) mapping(v reflect.Value, depth int) any {
	if 2*v.Len() > c.items {
		return c.opaque(v)
	}
	type entry struct {
		key   string
		value reflect.Value
	}
	entries := make([]entry, 0, v.Len())
	for key, value := range v.Seq2() {
		// Keys come in any order, so how one is cut must not depend on those before it.
		text, unseen := c.text, c.unseen
		c.text, c.unseen = 4*minString, 0
		entries = append(entries, entry{fmt.Sprint(c.copy(key, depth)), value})
		c.partial = c.partial || c.unseen != 0
		c.text, c.unseen = text, unseen
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	copied := make(map[string]any, len(entries))
	for _, e := range entries {
		copied[e.key] = c.copy(e.value, depth)
	}
	c.partial = c.partial || len(copied) < len(entries)
	return copied
}

func (c *copier) fields(v reflect.Value, depth int) any {
	copied := map[string]any{}
	for i := range v.NumField() {
		field := v.Type().Field(i)
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case holdsNothing(v.Type(), field):
		case key != "-" && (field.IsExported() || field.Anonymous):
			_, taken := copied[cmp.Or(key, field.Name)]
			copied[cmp.Or(key, field.Name)] = c.copy(v.Field(i), depth)
			c.partial = c.partial || taken
		case field.IsExported() && field.Type.Kind() == reflect.String:
			c.note(v.Field(i).String())
		default: // it may be guarded by a lock, so it is not read
			c.partial = true
		}
	}
	if len(copied) == 0 && v.NumField() > 0 {
		return c.opaque(v)
	}
	return copied
}

// holdsNothing tells a lock, a marker or a protocol buffer's bookkeeping from a field that may be content.
func holdsNothing(owner reflect.Type, field reflect.StructField) bool {
	if field.IsExported() && !field.Anonymous && field.Tag.Get("json") != "-" {
		return false
	}
	kind := field.Type
	if kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	if kind.Size() == 0 || kind == reflect.TypeFor[sync.Mutex]() || kind == reflect.TypeFor[sync.RWMutex]() {
		return true
	}
	return !field.Anonymous && strings.HasPrefix(owner.Field(0).Type.PkgPath(), "google.golang.org/protobuf/")
}

func (c *copier) opaque(v reflect.Value) string {
	c.partial = true
	return "<" + v.Kind().String() + ">"
}

// letters spells a digest so that the daemon does not mask it as an id.
func letters(digest uint64) string {
	var spelt [16]byte
	for i := range spelt {
		spelt[i] = 'g' + byte(digest>>(4*i)&15)
	}
	return string(spelt[:])
}
