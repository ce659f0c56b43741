package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/committer"
	"github.com/graftbox/graftbox/volume"
)

// What an outbox does unless Options says otherwise.
const (
	DefaultEventMemory    = 7 * 24 * time.Hour
	DefaultEnqueueTimeout = 10 * time.Second
)

// Options tunes an Outbox. The zero value is ready to use.
type Options struct {
	// ManualDrain leaves publishing, repair, due times and compaction to the verbs.
	// Workers' reports are still settled.
	ManualDrain bool
	// Window and WindowBytes bound what one queue keeps on the bus, apart from jobs
	// that back off. The defaults are 8,192 jobs and 32 MiB.
	Window      int
	WindowBytes int64
	// AuditInterval is the longest that a lane with ready jobs goes unchecked. The
	// default is half a second.
	AuditInterval time.Duration
	// StallAfter is how long jobs may wait with no worker at work before Health
	// fails. The default is a minute.
	StallAfter time.Duration
	// EventMemory is how long Handler remembers an event from another volume.
	EventMemory time.Duration
	// EnqueueTimeout is how long Enqueue and IntendAndEnqueue wait for the bus.
	EnqueueTimeout time.Duration
	// Logger gets outages, rebuilds and failed jobs. The default is nowhere.
	Logger *slog.Logger
}

// Outbox joins a volume to a bus.
type Outbox struct {
	options   Options
	vol       *volume.Volume
	bus       bus.Bus
	committer *committer.Committer // nil on a read-only volume
	compactor compactor

	open  context.Context // ends when Shutdown begins
	close context.CancelFunc

	mu      sync.Mutex     // orders working.Add before Shutdown's wait
	working sync.WaitGroup // calls of Work, and the compactor
}

// Open starts to drain vol onto b, which need not be up yet. On a read-only volume
// it starts nothing, and only the verbs that read work. A volume must have only one
// Outbox at a time. Shut it down before closing the volume and the bus.
func Open(vol *volume.Volume, b bus.Bus, options Options) (*Outbox, error) {
	if vol == nil || b == nil {
		return nil, errors.New("outbox: it needs a volume and a bus")
	}
	if options.EventMemory < 0 || options.EnqueueTimeout < 0 {
		return nil, errors.New("outbox: EventMemory and EnqueueTimeout must be positive, or 0 for the default")
	}
	options.EventMemory = cmp.Or(options.EventMemory, DefaultEventMemory)
	options.EnqueueTimeout = cmp.Or(options.EnqueueTimeout, DefaultEnqueueTimeout)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	o := &Outbox{options: options, vol: vol, bus: b, compactor: newCompactor()}
	if !vol.ReadOnly() {
		var err error
		o.committer, err = committer.Start(vol, b, committer.Options{
			Manual: options.ManualDrain, Covered: o.covered, Window: options.Window, WindowBytes: options.WindowBytes,
			AuditInterval: options.AuditInterval, StallAfter: options.StallAfter, Logger: options.Logger,
		})
		if err != nil {
			return nil, fmt.Errorf("outbox: %w", err)
		}
	}
	o.open, o.close = context.WithCancel(context.Background())
	if o.committer != nil && !options.ManualDrain {
		o.working.Go(o.compactLoop)
	}
	return o, nil
}

// Shutdown stops every Work gracefully, settles what has been reported, and
// publishes what has been committed, as far as the bus and ctx allow. Nothing is
// lost if they do not. It closes neither the volume nor the bus.
func (o *Outbox) Shutdown(ctx context.Context) error {
	o.mu.Lock()
	o.close()
	o.mu.Unlock()
	if o.committer == nil {
		return nil
	}
	idle := make(chan struct{})
	go func() {
		o.working.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-ctx.Done():
	}
	return o.committer.Shutdown(ctx)
}

// Health is nil while jobs move, or none waits. It follows progress and does no
// I/O: it fails while a queue cannot be published or settled, while a lane is being
// rebuilt again and again, and when jobs have waited StallAfter with no worker at work.
func (o *Outbox) Health() error {
	if o.committer == nil {
		return nil
	}
	return o.committer.Health()
}

// writable refuses the verbs that need the committer when there is none.
func (o *Outbox) writable() error {
	switch {
	case o.committer == nil:
		return fmt.Errorf("%w: only its writer can do this", volume.ErrReadOnly)
	case o.open.Err() != nil:
		return volume.ErrClosed
	}
	return nil
}
