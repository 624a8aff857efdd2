package halfhalt

import (
	"cmp"
	"context"
	"net/url"
	"strconv"
	"strings"
)

const headerPrefix = "halfhalt-"

// lineage is what a child needs to know of its parent.
type lineage struct {
	namespace, id, rootID    string
	correlationID, sessionID string
	depth                    int
}

// Inject gives the context's run as headers, for [Execution.Parent] or for Python's `execution(parent=...)`.
// It is empty outside a run.
func Inject(ctx context.Context) map[string]string {
	headers := map[string]string{}
	r := Current(ctx)
	if r == nil {
		return headers
	}
	fields := map[string]string{
		"namespace": r.namespace, "parent": r.id, "root": r.rootID, "depth": strconv.Itoa(r.depth),
		"correlation": r.correlationID, "session": r.sessionID,
	}
	if cancel := r.cancellation(); cancel != nil {
		fields["cancelled"] = cancel.By
	}
	for field, value := range fields {
		if value != "" {
			headers[headerPrefix+field] = strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
		}
	}
	return headers
}

// readParent takes headers in any letter case, or as environment variables. The id is empty if they name no parent.
func readParent(headers map[string]string, namespace string) (parent lineage, cancel *Cancelled) {
	fields := map[string]string{}
	for key, value := range headers {
		if field, ok := strings.CutPrefix(strings.ReplaceAll(strings.ToLower(key), "_", "-"), headerPrefix); ok {
			if plain, err := url.PathUnescape(value); err == nil {
				value = plain
			}
			fields[field] = name(strings.TrimSpace(value))
		}
	}
	if by := fields["cancelled"]; by != "" {
		cancel = &Cancelled{Reason: parentCancelled, By: by}
	}
	depth, _ := strconv.ParseUint(fields["depth"], 10, 16)
	return lineage{
		namespace: cmp.Or(fields["namespace"], namespace), id: fields["parent"],
		rootID:        cmp.Or(fields["root"], fields["parent"]),
		correlationID: fields["correlation"], sessionID: fields["session"], depth: int(depth),
	}, cancel
}

// descend gives a new run its ids and its place in a tree.
func (r *Run) descend(local *Run, e Execution) {
	parent, cancel := readParent(e.Parent, r.client.namespace)
	if parent.id == "" && local != nil {
		parent, cancel = local.lineage, local.cancellation()
		if local.client == r.client {
			r.parent = local
		}
	}
	r.namespace, r.id, r.parentID = r.client.namespace, cmp.Or(name(e.ID), newID()), parent.id
	r.correlationID = cmp.Or(name(e.CorrelationID), parent.correlationID)
	r.sessionID = cmp.Or(name(e.SessionID), parent.sessionID)
	r.rootID = r.id
	if parent.id == "" || parent.namespace != r.namespace { // a parent in another namespace is only a link
		return
	}
	r.rootID, r.depth = parent.rootID, parent.depth+1
	if cancel != nil {
		r.stop(cancel)
	}
}
