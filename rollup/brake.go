package rollup

import "time"

// Rollups that outran the merges would leave each merge more to do than the
// last, without end. So the uploader pauses while a merge is behind.

const (
	// unbrakedBytes may go up beside any merge of the tiers, so that small ones hold nothing back.
	unbrakedBytes = 8 << 20
	// Beyond that, a byte may go up for each that the merge has written, which keeps
	// the bucket level. Once the merge has outlasted the retention, which would have
	// kept its input anyway, it is one for each tightShare, which keeps the bucket small.
	tightShare = 8

	// A pause is in proportion to the rollup before it, so small commits hardly
	// notice one, and a merge that is stuck cannot stop them.
	pausePerMiB = 125 * time.Millisecond
	maxPause    = time.Second
	// A commit may have to sit out a few pauses within its time-out.
	pausesPerTimeout = 8
)

// race is how a merge and the rollups beside it are getting on, in stored bytes.
type race struct {
	started          time.Time
	merged, rolledUp int64
}

// pauseAfter returns the longest that a rollup of the given size makes the next one wait.
func pauseAfter(bytes int64, commitTimeout time.Duration) time.Duration {
	return min(time.Duration(bytes)*pausePerMiB>>20, maxPause, commitTimeout/pausesPerTimeout)
}

// mergesBehind reports whether rollups should pause. The caller holds the lock.
func (w *writer) mergesBehind(now time.Time) bool {
	if layers := w.state.layers; w.merges[tailLane].running() && totalWeight(layers[tailStart(layers):]) > maxTailBytes {
		return true
	}
	m := w.merges[tierLane]
	if !m.running() {
		return false
	}
	earned := m.merged
	if now.Sub(m.started) >= w.state.retention {
		earned /= tightShare
	}
	return m.rolledUp > unbrakedBytes+earned
}

func (m *merge) running() bool { return m != nil && m.result == nil }
