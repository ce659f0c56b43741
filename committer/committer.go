package committer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/volume"
)

// What a committer does unless Options says otherwise.
const (
	DefaultWindow        = 8192
	DefaultWindowBytes   = 32 << 20
	DefaultAuditInterval = 500 * time.Millisecond
	DefaultStallAfter    = time.Minute
)

const (
	// requeueGap is the least time between two looks for due intents, and
	// requeuePoll the most while any is scheduled, in case the clock steps.
	requeueGap  = 10 * time.Millisecond
	requeuePoll = 10 * time.Second
)

// Options tunes a Committer. The zero value is ready to use.
type Options struct {
	// Manual publishes nothing but through Offer and Replay. Reports are still settled.
	Manual bool
	// Covered says which of some intents have been superseded. Those are settled
	// instead of published. It may return nil for "none".
	Covered func(ctx context.Context, entries []volume.Entry) ([]bool, error)
	// Window and WindowBytes bound what one lane holds, apart from jobs that back off.
	Window      int
	WindowBytes int64
	// AuditInterval is the longest that a lane with ready intents goes unchecked.
	AuditInterval time.Duration
	// StallAfter is how long jobs may wait with no worker at work before Health fails.
	StallAfter time.Duration
	Logger     *slog.Logger
}

// Committer is the drain of one volume. It is safe for concurrent use.
type Committer struct {
	Options
	vol   *volume.Volume
	bus   bus.Bus
	stamp bus.Stamp
	watch *volume.Watcher

	ctx       context.Context // ends when the committer must touch nothing more
	cancel    context.CancelCauseFunc
	stopping  chan struct{} // closed by Shutdown
	running   sync.WaitGroup
	scheduled pace.Bell // a queue has intents with a due time

	laneCount atomic.Int32

	mu         sync.Mutex
	lanes      map[string]*lane
	stopped    bool
	requeueErr error
}

// Start begins to drain vol onto b. The bus need not be up. A volume must have
// only one Committer at a time.
func Start(vol *volume.Volume, b bus.Bus, options Options) (*Committer, error) {
	if options.Window < 0 || options.WindowBytes < 0 || options.AuditInterval < 0 || options.StallAfter < 0 {
		return nil, errors.New("the options Window, WindowBytes, AuditInterval and StallAfter must be positive, or 0 for the default")
	}
	options.Window = cmp.Or(options.Window, DefaultWindow)
	options.WindowBytes = cmp.Or(options.WindowBytes, DefaultWindowBytes)
	options.AuditInterval = cmp.Or(options.AuditInterval, DefaultAuditInterval)
	options.StallAfter = cmp.Or(options.StallAfter, DefaultStallAfter)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	opening := vol.Opening()
	c := &Committer{
		Options: options, vol: vol, bus: b, stamp: bus.Stamp{Claim: opening.Claim, Nonce: opening.Nonce},
		watch: vol.Watch(), stopping: make(chan struct{}), scheduled: pace.NewBell(), lanes: make(map[string]*lane),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.wake(vol.Queues())
	c.running.Go(c.dispatch)
	if !c.Manual {
		c.running.Go(c.requeueLoop)
	}
	return c, nil
}

// Shutdown makes one last try to settle what is reported and to publish what is
// committed, and stops. Whatever it leaves undone is done at the next start.
func (c *Committer) Shutdown(ctx context.Context) error {
	c.wake(c.watch.Take())
	c.mu.Lock()
	if !c.stopped {
		c.stopped = true
		close(c.stopping)
	}
	c.mu.Unlock()
	defer c.cancel(volume.ErrClosed)
	ended := make(chan struct{})
	go func() {
		c.running.Wait()
		c.watch.Close()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("stopping the committer: %w", ctx.Err())
	}
}

// Done is closed when the committer has stopped: by Shutdown, with its volume, or
// on meeting a later writer's stamp.
func (c *Committer) Done() <-chan struct{} { return c.ctx.Done() }

// Err says why Done is closed, and is nil before.
func (c *Committer) Err() error { return context.Cause(c.ctx) }

// dispatch passes the volume's news to the lanes.
func (c *Committer) dispatch() {
	for {
		select {
		case <-c.watch.C:
			c.wake(c.watch.Take())
		case <-c.vol.Done():
			c.cancel(cmp.Or(c.vol.Err(), volume.ErrClosed))
			return
		case <-c.ctx.Done():
			return
		case <-c.stopping:
			return
		}
	}
}

// Mind has the committer look at a queue's lane soon, even if the volume has no job for it.
func (c *Committer) Mind(queue string) {
	if l, err := c.lane(queue); err == nil {
		l.reported.Ring()
	}
}

func (c *Committer) wake(queues []string) {
	for _, queue := range queues {
		if l, err := c.lane(queue); err == nil {
			l.wake.Ring()
		}
	}
}

// lane returns the queue's lane, which it starts if need be.
func (c *Committer) lane(queue string) (*lane, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped || c.ctx.Err() != nil {
		return nil, cmp.Or(c.Err(), volume.ErrClosed)
	}
	l := c.lanes[queue]
	if l == nil {
		l = newLane(c, queue)
		c.lanes[queue] = l
		c.laneCount.Add(1)
		c.running.Go(l.run)
	}
	return l, nil
}

func (c *Committer) sortedLanes() []*lane {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.lanes), func(a, b *lane) int { return cmp.Compare(a.id.Queue, b.id.Queue) })
}

// requeueLoop gives intents their place in the lane when their time comes.
func (c *Committer) requeueLoop() {
	retries := pace.Retries()
	var due <-chan time.Time
	for {
		select {
		case <-c.scheduled:
		case <-due:
		case <-c.ctx.Done():
			return
		case <-c.stopping:
			return
		}
		next, err := c.vol.RequeueDue(c.ctx)
		c.mu.Lock()
		c.requeueErr = err
		c.mu.Unlock()
		switch wait := next.Sub(c.vol.Now()); {
		case err != nil:
			due = time.After(retries.NextBackOff())
		case next.IsZero():
			due = nil
		case wait <= 0: // more are due already
			c.scheduled.Ring()
			continue
		default:
			due = time.After(min(wait, requeuePoll))
		}
		if err == nil {
			retries.Reset()
		}
		pace.Sleep(c.ctx, requeueGap)
	}
}
