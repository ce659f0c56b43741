package rollup

import "time"

// Shares of the PUT time.
const (
	lingerShare = 2 // the longest wait
	quietShare  = 5 // a pause this long means that nobody else is coming
)

const (
	maxLingerSkips = 16
	// A PUT that took longer was held up by an outage or by its size.
	maxPutTime = 200 * time.Millisecond
)

// linger decides how long a rollup waits for company.
//
// Writers that each wait for their last commit fall into two camps if every PUT
// starts at once: one camp waits while the other's PUT runs, and each commit
// takes two PUTs. A short wait for the writers that a PUT has just released
// brings all into one. A lone writer is the whole company, so it never waits.
// Where those who were released do not come back, the wait is tried less and less.
type linger struct {
	putTime  time.Duration // a running estimate
	released time.Time
	// waiting commits missed the last PUT, and returning ones are expected from those that it released.
	waiting, returning int64
	skips, penalty     int
}

// putDone records a PUT that released some commits and left others waiting.
func (l *linger) putDone(now time.Time, took time.Duration, released, waiting int64) {
	// An outage must not stretch the waits that follow it.
	if took = min(took, maxPutTime); l.putTime == 0 || took < l.putTime {
		l.putTime = took
	} else {
		l.putTime += min(took-l.putTime, l.putTime) / 8
	}
	l.released, l.waiting, l.returning = now, waiting, released
	if l.skips > 0 {
		l.skips, l.returning = l.skips-1, 0
	}
}

// until returns when a rollup of the ready commits should start, given the time
// at which the last of them was seen, and whether more are being synced.
func (l *linger) until(ready int64, lastArrival time.Time, syncing bool) time.Time {
	if ready >= l.waiting+l.returning {
		return time.Time{}
	}
	deadline, quiet := l.released.Add(l.putTime/lingerShare), lastArrival.Add(l.putTime/quietShare)
	if !syncing && quiet.Before(deadline) {
		return quiet
	}
	return deadline
}

// started learns from how many commits the rollup got.
func (l *linger) started(ready int64) {
	switch {
	case l.returning == 0:
	case 3*(ready-l.waiting) >= 2*l.returning:
		l.penalty = 0
	default:
		// One miss is forgiven: a busy machine looks the same.
		l.skips, l.penalty = l.penalty, min(max(2*l.penalty, 1), maxLingerSkips)
	}
	l.waiting, l.returning = 0, 0
}
