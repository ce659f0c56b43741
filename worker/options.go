package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/pace"
)

// What a worker does unless an Option says otherwise.
const (
	DefaultConcurrency  = 32
	DefaultMaxAttempts  = 25
	DefaultTimeout      = 10 * time.Minute
	DefaultClaimTimeout = 15 * time.Second
	DefaultGracePeriod  = 5 * time.Second
)

const minClaimTimeout = 20 * time.Millisecond

// Option changes how Run works.
type Option func(*config)

type config struct {
	concurrency  int
	maxAttempts  int
	timeout      time.Duration
	claimTimeout time.Duration
	gracePeriod  time.Duration
	backoff      func(attempt int) time.Duration
	group        branded.ID
	ordered      bool
	untilEmpty   bool
	derive       func(context.Context, Job) context.Context
	logger       *slog.Logger
	monitor      *Monitor
}

// Concurrency sets how many handlers may run at once.
func Concurrency(n int) Option { return func(c *config) { c.concurrency = n } }

// MaxAttempts sets how often a job may fail, or lose its worker, before it is a
// dead letter.
func MaxAttempts(n int) Option { return func(c *config) { c.maxAttempts = n } }

// Timeout sets when a handler's context ends. Zero means never.
func Timeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }

// ClaimTimeout sets how long another worker must have been silent about a job
// before this one takes it. A live worker renews its jobs, however long they run.
func ClaimTimeout(d time.Duration) Option { return func(c *config) { c.claimTimeout = d } }

// GracePeriod sets how long running handlers get to finish once Run's context has
// ended. Then their own contexts end, and their jobs go back to the bus.
func GracePeriod(d time.Duration) Option { return func(c *config) { c.gracePeriod = d } }

// Backoff sets the wait after a failed attempt, counted from 1.
func Backoff(wait func(attempt int) time.Duration) Option {
	return func(c *config) { c.backoff = wait }
}

// DefaultBackoff waits half a second after the first attempt and twice as long
// after each further one, up to an hour, give or take a quarter.
func DefaultBackoff(attempt int) time.Duration {
	waits := pace.Backoff(500*time.Millisecond, time.Hour)
	for range min(attempt, DefaultMaxAttempts) - 1 {
		waits.NextBackOff()
	}
	return waits.NextBackOff()
}

// OnlyGroup works one volume's lane of the queue, instead of every lane.
func OnlyGroup(group branded.ID) Option { return func(c *config) { c.group = group } }

// Ordered runs the jobs of one name and one volume one at a time, in the order of
// their commits, and other jobs beside them. A job that is backing off holds back
// the later ones of its name until it is done or dead. Every worker of the queue
// must use it.
func Ordered() Option { return func(c *config) { c.ordered = true } }

// UntilEmpty makes Run return once its lanes hold no job that is undelivered,
// running or backing off, or fail once the bus has been away for ClaimTimeout. It
// sees only the bus; in the writer's process, use Outbox.Drain.
func UntilEmpty() Option { return func(c *config) { c.untilEmpty = true } }

// Context derives each handler's context, for instance to continue the trace that
// the job's headers name. The result must descend from ctx.
func Context(derive func(ctx context.Context, job Job) context.Context) Option {
	return func(c *config) { c.derive = derive }
}

// Logger sets where failed jobs and outages are logged. The default is nowhere.
func Logger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

// Observe has the worker keep m up to date.
func Observe(m *Monitor) Option { return func(c *config) { c.monitor = m } }

func newConfig(options []Option) (config, error) {
	c := config{
		concurrency: DefaultConcurrency, maxAttempts: DefaultMaxAttempts, timeout: DefaultTimeout,
		claimTimeout: DefaultClaimTimeout, gracePeriod: DefaultGracePeriod, backoff: DefaultBackoff,
	}
	for _, option := range options {
		if option != nil {
			option(&c)
		}
	}
	if c.logger == nil {
		c.logger = slog.New(slog.DiscardHandler)
	}
	if c.monitor == nil {
		c.monitor = new(Monitor)
	}
	switch {
	case c.concurrency < 1:
		return c, fmt.Errorf("concurrency is %d: it must be at least 1", c.concurrency)
	case c.maxAttempts < 1:
		return c, fmt.Errorf("max attempts is %d: it must be at least 1", c.maxAttempts)
	case c.timeout < 0:
		return c, fmt.Errorf("timeout is %v: it must be positive, or 0 for none", c.timeout)
	case c.gracePeriod < 0:
		return c, fmt.Errorf("grace period is %v: it must not be negative", c.gracePeriod)
	case c.claimTimeout < minClaimTimeout:
		return c, fmt.Errorf("claim timeout is %v: it must be at least %v", c.claimTimeout, minClaimTimeout)
	case c.backoff == nil:
		return c, errors.New("the back-off function is nil")
	}
	return c, nil
}

// tick is how often leases are renewed and every lane is swept.
func (c *config) tick() time.Duration { return min(c.claimTimeout/4, time.Second) }
