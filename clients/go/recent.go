package halfhalt

// recent is a map that forgets its oldest keys.
type recent[V any] struct {
	limit  int
	values map[string]V
	order  []string
}

func newRecent[V any](limit int) *recent[V] {
	return &recent[V]{limit: limit, values: map[string]V{}}
}

func (r *recent[V]) get(key string) (V, bool) {
	value, found := r.values[key]
	return value, found
}

func (r *recent[V]) put(key string, value V) {
	if _, found := r.values[key]; !found {
		r.order = append(r.order, key)
	}
	r.values[key] = value
	if len(r.order) > r.limit {
		delete(r.values, r.order[0])
		r.order = r.order[1:]
	}
}
