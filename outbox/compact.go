package outbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/volume"
)

const (
	// Compaction by itself pauses for compactPause, and for compactRest times as
	// long as its last pass took, so that a large backlog is not scanned all the time.
	compactPause = 5 * time.Second
	compactRest  = 50
)

// Compact retires every covered intent, whether ready, scheduled or dead, and
// returns how many. Unless ManualDrain is set it also runs by itself.
func (o *Outbox) Compact(ctx context.Context) (retired int, err error) {
	if err := o.writable(); err != nil {
		return 0, err
	}
	return o.compact(ctx, o.vol.Queues())
}

func (o *Outbox) compact(ctx context.Context, queues []string) (retired int, err error) {
	for _, queue := range queues {
		n, err := o.settleWhere(ctx, o.intents(ctx, queue, volume.Ready, volume.Scheduled, volume.Dead), volume.Done,
			func(entries []volume.Entry) ([]bool, error) { return o.covered(ctx, entries) })
		retired += n
		o.compactor.count(queue, n)
		if err != nil {
			return retired, err
		}
		if n > 0 {
			o.syncLane(ctx, queue)
		}
	}
	return retired, nil
}

// compactLoop compacts the queues whose memory has changed. What is covered in
// others is retired when its turn for the bus comes.
func (o *Outbox) compactLoop() {
	for pause := compactPause; ; {
		select {
		case <-o.open.Done():
			return
		case <-o.compactor.changed:
		}
		if !pace.Sleep(o.open, pause) {
			return
		}
		start, queues := time.Now(), o.compactor.take()
		if _, err := o.compact(o.open, queues); err != nil && o.open.Err() == nil && o.vol.Err() == nil {
			o.options.Logger.Warn("compaction failed, and will be tried again", "error", err)
			for _, queue := range queues {
				o.compactor.note(queue)
			}
		}
		pause = compactPause + compactRest*time.Since(start)
	}
}

// compactor remembers which queues are worth compacting.
type compactor struct {
	changed pace.Bell

	mu      sync.Mutex
	dirty   map[string]bool
	retired map[string]uint64
}

func newCompactor() compactor {
	return compactor{changed: pace.NewBell(), dirty: make(map[string]bool), retired: make(map[string]uint64)}
}

func (c *compactor) note(queue string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.dirty[queue] {
		c.dirty[queue] = true
		c.changed.Ring()
	}
}

func (c *compactor) take() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.dirty)
	return slices.Sorted(maps.Keys(c.dirty))
}

// count adds to the intents retired from a queue, and returns their number.
func (c *compactor) count(queue string, n int) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > 0 {
		c.retired[queue] += uint64(n)
	}
	return c.retired[queue]
}
