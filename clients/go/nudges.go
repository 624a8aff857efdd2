package halfhalt

import (
	"cmp"
	"slices"
)

const (
	maxNudges      = 16
	maxUnconfirmed = 256
)

// unconfirmed is a nudge that was answered "accepted", and whose last receipt is still to go to reply.
type unconfirmed struct{ id, text, reply string }

// Nudges takes the texts that wait for the model, and reports them as applied. [Step] does this for you.
// The text of a wrap-up is among them once.
func (r *Run) Nudges() (nudges []string) {
	r.locked(func() {
		nudges = r.takeNudges()
		r.confirmNudges(applied, nudges)
		if u := r.wrapUpInForce(); u != nil && !u.told {
			u.confirm()
			nudges = append(nudges, u.text)
		}
	})
	return nudges
}

// addNudge gives the status of the first receipt. It needs client.mu, as do the methods below.
func (r *Run) addNudge(d delivery) string {
	text := cmp.Or(d.Command.Text, d.Command.Reason)
	if text == "" {
		return applied
	}
	if !slices.Contains(r.nudges, text) {
		r.nudges = append(r.nudges[max(0, len(r.nudges)+1-maxNudges):], text)
	}
	return r.accept(d, text)
}

// accept is for a command whose last receipt follows when the model has had text.
func (r *Run) accept(d delivery, text string) string {
	if !d.Interim { // the sender can take only one receipt
		return applied
	}
	if len(r.unconfirmed) < maxUnconfirmed {
		r.unconfirmed = append(r.unconfirmed, unconfirmed{d.Command.ID, text, d.Reply})
	}
	return accepted
}

func (r *Run) takeNudges() (nudges []string) {
	nudges, r.nudges = r.nudges, nil
	return nudges
}

func (r *Run) putBackNudges(texts []string) {
	newer := slices.DeleteFunc(r.nudges, func(text string) bool { return slices.Contains(texts, text) })
	r.nudges = slices.Concat(texts, newer)
}

// confirmNudges sends the last receipt for these texts.
func (r *Run) confirmNudges(status string, texts []string) {
	r.unconfirmed = slices.DeleteFunc(r.unconfirmed, func(n unconfirmed) bool {
		named := slices.Contains(texts, n.text)
		if named {
			r.confirm(n, status)
		}
		return named
	})
}

// abandonNudges is for the run's end.
func (r *Run) abandonNudges() {
	for _, n := range r.unconfirmed {
		r.confirm(n, unread)
	}
	r.unconfirmed = nil
}

func (r *Run) confirm(n unconfirmed, status string) {
	r.answers.put(n.id, status) // for duplicates
	r.client.send(n.reply, &event{Type: "receipt", ID: n.id, ExecutionID: r.id, Status: status})
}
