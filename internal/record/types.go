package record

import (
	"errors"
	"fmt"
	"math"
)

// LSN is a log sequence number. Commits count from 1, and intents from OutboxBase.
type LSN uint64

// PageIdx names a page.
type PageIdx uint64

const (
	// OutboxBase is the LSN of a volume's first intent.
	OutboxBase = 1 << 48
	// NoIntent is the last intent LSN of a volume that has had no intent.
	NoIntent LSN = OutboxBase - 1
	// MaxCommitLSN ends the ordinary range.
	MaxCommitLSN LSN = OutboxBase - 1
	// MaxIntentLSN ends the reserved range. Lua and JavaScript count exactly up to it.
	MaxIntentLSN LSN = 1<<53 - 1
	// MaxPageIdx is the last page index.
	MaxPageIdx PageIdx = math.MaxUint64
	// MaxQueueNameBytes bounds a queue's name.
	MaxQueueNameBytes = 128
)

// ErrCorrupt is matched by every report of damaged data.
var ErrCorrupt = errors.New("stored data is damaged")

// Corruptf returns an error that matches ErrCorrupt.
func Corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrCorrupt, fmt.Errorf(format, args...))
}

// CheckQueueName refuses a name that could not stand as it is in a Valkey key,
// a store key or a terminal.
func CheckQueueName(name string) error {
	safe := 0 < len(name) && len(name) <= MaxQueueNameBytes
	for i := 0; safe && i < len(name); i++ {
		c := name[i]
		safe = 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '.' || c == '-'
	}
	if !safe {
		return fmt.Errorf("queue name %.40q is not allowed: use 1 to %d letters, digits, '_', '.' or '-'", name, MaxQueueNameBytes)
	}
	return nil
}

// Head is where a volume stands after a commit.
type Head struct {
	LSN        LSN
	LastIntent LSN    // NoIntent until the first intent
	Time       int64  // Unix nanoseconds; never goes back
	Minted     uint64 // the highest snowflake that the volume has minted
}

// Page is a page's new contents, or its deletion.
type Page struct {
	Idx     PageIdx
	Data    []byte
	Deleted bool
}

// Mark is a keyed value, or its deletion. Besides users' marks, a volume keeps
// its idempotency keys, scheduled intents and dead letters in marks.
type Mark struct {
	Key     string
	Value   []byte
	Expires int64 // Unix nanoseconds; 0 for never
	Deleted bool
}

// Expired reports whether something with the given expiry reads as absent at now.
func Expired(expires, now int64) bool { return expires != 0 && expires <= now }

// Run holds every ready intent of one queue with an LSN in (After, Last]. A
// queue's runs tile the reserved range, and the Data of adjacent runs may be
// concatenated.
type Run struct {
	After, Last LSN
	Data        []byte
}

// Switch is a change to a queue's paused state.
type Switch uint8

// The changes that a Switch can make.
const (
	Unchanged Switch = iota
	Pause
	Resume
)

// Tally is a change to a queue's bookkeeping. The sum of all of a queue's
// tallies is its state.
type Tally struct {
	Settled                Spans // the settled part of the queue's runs
	Top                    LSN   // the last LSN of its last run
	Published              LSN
	Ready, Scheduled, Dead int64
	Bytes                  int64 // of the ready and scheduled intents
	Switch                 Switch
}

// Add folds a later tally into t. It never writes to either's Settled.
func (t *Tally) Add(later Tally) {
	t.Settled = t.Settled.Union(later.Settled)
	t.Top = max(t.Top, later.Top)
	t.Published = max(t.Published, later.Published)
	t.Ready += later.Ready
	t.Scheduled += later.Scheduled
	t.Dead += later.Dead
	t.Bytes += later.Bytes
	if later.Switch != Unchanged {
		t.Switch = later.Switch
	}
}

// Queue is what a Delta changes in one queue.
type Queue struct {
	Name  string
	Runs  []Run
	Tally Tally
}

// Delta is the effect of the commits First to Head.LSN, or a piece of an image
// of a whole volume.
type Delta struct {
	First  LSN
	Head   Head
	Pages  []Page
	Marks  []Mark
	Queues []Queue
}

// Size estimates the bytes that d takes when encoded.
func (d *Delta) Size() int {
	const perItem = 16
	n := 2 * perItem
	for i := range d.Pages {
		n += perItem + len(d.Pages[i].Data)
	}
	for i := range d.Marks {
		n += perItem + len(d.Marks[i].Key) + len(d.Marks[i].Value)
	}
	for i := range d.Queues {
		q := &d.Queues[i]
		n += 2*perItem + len(q.Name) + perItem*len(q.Tally.Settled)
		for j := range q.Runs {
			n += perItem + len(q.Runs[j].Data)
		}
	}
	return n
}
