package committer

import (
	"fmt"
	"slices"
	"sort"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/volume"
)

// Jobs that back off do not use up the window, but the bus's memory is finite:
// with them, a lane may hold this many windows of jobs, and of bytes.
const (
	windowsOfJobs  = 32
	windowsOfBytes = 8
)

// window is what a lane should hold: the entries admitted and not yet removed.
type window struct {
	slots   []slot // in LSN order
	bytes   int64
	delayed int // how many were backing off at the last look
}

type slot struct {
	lsn   volume.LSN
	bytes int64
}

func (w *window) add(lsn volume.LSN, bytes int64) {
	w.slots = append(w.slots, slot{lsn, bytes})
	w.bytes += bytes
}

// drop takes out the given LSNs, which must be in order.
func (w *window) drop(lsns []volume.LSN) {
	w.slots = slices.DeleteFunc(w.slots, func(s slot) bool {
		for len(lsns) > 0 && lsns[0] < s.lsn {
			lsns = lsns[1:]
		}
		dropped := len(lsns) > 0 && lsns[0] == s.lsn
		if dropped {
			w.bytes -= s.bytes
		}
		return dropped
	})
	if len(w.slots) == 0 && cap(w.slots) > batchJobs {
		w.slots = nil
	}
}

// room returns how many more jobs and bytes fit. A job fits if one byte does.
func (w *window) room(maxJobs int, maxBytes int64) (jobs int, bytes int64) {
	active, activeBytes := max(len(w.slots)-w.delayed, 0), int64(0)
	if active > 0 {
		activeBytes = w.bytes * int64(active) / int64(len(w.slots))
	}
	jobs, bytes = maxJobs-active, maxBytes-activeBytes
	if jobs <= 0 || bytes <= 0 || len(w.slots)/windowsOfJobs >= maxJobs || w.bytes/windowsOfBytes >= maxBytes {
		return 0, 0
	}
	return jobs, bytes
}

// upTo counts the entries at or below lsn.
func (w *window) upTo(lsn volume.LSN) int {
	return sort.Search(len(w.slots), func(i int) bool { return w.slots[i].lsn > lsn })
}

// audit checks a lane's counters against the window. An entry that is both
// reported and pending can hide a lost one, but only until its report is settled.
func (w *window) audit(state bus.State, top volume.LSN) error {
	if state.Top != top || state.Length != len(w.slots) || state.Delivered > top {
		return fmt.Errorf("%w: it has %d entries up to LSN %d, not %d up to %d",
			bus.ErrLaneDamaged, state.Length, state.Top, len(w.slots), top)
	}
	delivered := w.slots[:w.upTo(state.Delivered)]
	unaccounted := len(delivered) - state.Pending - state.Delayed
	if unaccounted <= 0 || state.More {
		return nil
	}
	reported := make([]volume.LSN, len(state.Reports))
	for i := range state.Reports {
		reported[i] = state.Reports[i].LSN
	}
	slices.Sort(reported)
	for _, s := range delivered {
		for len(reported) > 0 && reported[0] < s.lsn {
			reported = reported[1:]
		}
		if len(reported) > 0 && reported[0] == s.lsn {
			unaccounted--
		}
	}
	if unaccounted > 0 {
		return fmt.Errorf("%w: %d delivered entries are neither pending, delayed nor reported", bus.ErrLaneDamaged, unaccounted)
	}
	return nil
}
