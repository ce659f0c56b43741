package volume

import (
	"context"

	"github.com/graftbox/graftbox/internal/record"
)

// streakBytes bounds a streak, since the limits on memory count it only once it has ended.
const streakBytes = 64 << 10

// streak is consecutive commits of one plain intent each, in one group. Such a
// commit has nothing to check, and would spend most of its time on a record of its
// own. So each takes its numbers at once, and they share one draft and one record.
//
// Nobody sees the state in between: [Volume.lock] ends the streak first.
type streak struct {
	draft *draft // nil if there is no streak
	first Receipt
}

// lock takes mu, with every ordered commit in the open group's frame and in the ordered state.
func (v *Volume) lock() {
	v.mu.Lock()
	v.endStreak()
}

// plainIntent returns the change's intent, with the context's headers, if it
// has just one, which is valid and needs no mark. Otherwise it returns nil.
func (v *Volume) plainIntent(ctx context.Context, change *Change) *Intent {
	if change.Base != 0 || len(change.Intents) != 1 || len(change.Pages)+len(change.Deletes) > 0 {
		return nil
	}
	in := &change.Intents[0]
	if in.Key != "" || !in.JobID.IsZero() || !in.NotBefore.IsZero() {
		return nil
	}
	if v.cfg.Headers != nil {
		in = in.withHeaders(v.cfg.Headers(ctx))
	}
	if in.checkContents() != nil {
		return nil
	}
	return in
}

// extendStreak orders a commit of one plain intent, and returns its group. It
// returns nil, and leaves the commit to [Volume.order], if anything stands in the way.
func (v *Volume) extendStreak(in *Intent) (*group, Receipt) {
	weight := in.stored().Weight()
	v.mu.Lock()
	defer v.mu.Unlock()
	s := &v.streak
	if s.draft != nil && s.draft.weight+weight > streakBytes {
		v.endStreak()
	}
	state, drafted := v.queueInStreak(in.Queue)
	if state == nil || weight > streakBytes || state.tally.Bytes+drafted+int64(weight) > v.cfg.BacklogLimit {
		return nil, Receipt{}
	}
	if wait, err := v.obstacle(growth{bytes: streakBytes}); wait != nil || err != nil {
		return nil, Receipt{}
	}
	head, receipt, err := v.number(1)
	if err != nil {
		return nil, Receipt{}
	}
	// A record's job ids are consecutive, and Mint may have taken one.
	if s.draft != nil && receipt.firstMinted != s.first.firstMinted+uint64(s.draft.intents) {
		v.endStreak()
	}
	if s.draft == nil {
		s.draft, s.first = newDraft(), receipt
	}
	s.draft.weight += weight
	s.draft.putIntent(v, in, weight).state = state
	v.advanceOrdered(head)
	return v.open, receipt
}

// queueInStreak returns a queue, or nil if it is new, and the bytes that the streak adds to it.
func (v *Volume) queueInStreak(name string) (_ *queue, drafted int64) {
	if d := v.streak.draft; d != nil {
		if q := d.findQueue(name); q != nil {
			return q.state, q.tally.Bytes
		}
	}
	return v.queues.byName[name], 0
}

// endStreak logs and applies the streak's commits. The caller holds mu.
func (v *Volume) endStreak() {
	if d := v.streak.draft; d != nil {
		v.streak.draft = nil
		v.enter(d, v.head, v.streak.first)
		d.release()
	}
}

// isStreak reports whether each of a record's commits holds one intent and nothing else.
func isStreak(d *record.Delta) bool {
	var intents int64
	for _, q := range d.Queues {
		if t := q.Tally; len(t.Settled) > 0 || t.Switch != record.Unchanged {
			return false
		}
		intents += q.Tally.Ready
	}
	// Only the first commit of a volume can be empty.
	return d.First > 1 && len(d.Pages)+len(d.Marks) == 0 && intents == int64(d.Head.LSN-d.First+1)
}
