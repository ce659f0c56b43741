package graftbox

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

// Options configures [Open]. Only Dir is required.
type Options struct {
	// Dir is the volume's directory. If it is missing or empty, it is restored
	// from Remote, or else becomes a new volume.
	Dir string
	// Remote is where commits are replicated: s3://bucket/prefix, file:///path, or "" for nowhere.
	Remote string
	// Bus carries jobs to workers: valkey://host:port and its variants (see
	// bus.Open), or "" for this process only. The server need not be up yet.
	Bus string
	// Group is the volume's identity, a branded id. A new volume mints one if it
	// is empty, and an existing volume with another is refused.
	Group string
	// Durability says when a commit is acknowledged, if there is a Remote.
	Durability volume.Durability

	// ReadOnly refuses commits, and claims and publishes nothing. With a Remote
	// the box is a replica and Dir is its cache. Without one, Dir is not changed.
	ReadOnly bool
	// MustExist fails with volume.ErrNoVolume rather than create a volume.
	MustExist bool
	// Takeover opens a Remote that another directory has not released. That
	// writer stops with volume.ErrFenced.
	Takeover bool
	// SetAsideDiverged answers volume.ErrDiverged: the commits that Remote lacks
	// are saved in a file, and the volume goes on from Remote.
	SetAsideDiverged bool
	// Detach lets a directory that has had a remote go on without one.
	Detach bool
	// OnDemand fetches a restored volume's pages only as they are read, until
	// Volume.Hydrate is called.
	OnDemand bool
	// NoFollow makes a replica catch up once, in Open, and then stand still.
	NoFollow bool
	// ManualDrain publishes jobs only through the outbox's MarkEnqueued,
	// IntendAndEnqueue and Replay.
	ManualDrain bool
	// NoControlSocket leaves out the owner-only socket in Dir, through which the
	// graftbox command reaches a volume that is open. Set it under testing/synctest.
	NoControlSocket bool

	// CommitTimeout is how long a commit waits for the bucket. Zero means 30 seconds.
	CommitTimeout time.Duration
	// MinRollupInterval is the least time between two uploads. It caps the
	// request bill, and a commit may wait that much longer.
	MinRollupInterval time.Duration
	// Retention is how long Remote keeps restore points. Zero leaves the remote's
	// own, which starts as 24 hours. rollup.NoRetention keeps none.
	Retention time.Duration
	// MaxPollInterval is how rarely a replica looks for news from a quiet writer.
	// Zero means five seconds.
	MaxPollInterval time.Duration
	// StallAfter is how long jobs may wait with no worker before Health fails.
	// Zero means a minute.
	StallAfter time.Duration
	// BacklogLimit is the most bytes of unsettled jobs in one queue. Zero means 4 GiB.
	BacklogLimit int64
	// Window and WindowBytes bound what one queue keeps on the bus; the rest of a
	// backlog waits in the volume. Zero means 8,192 jobs and 32 MiB.
	Window      int
	WindowBytes int64
	// AuditInterval is the longest that the bus may have lost jobs unnoticed. Zero
	// means half a second.
	AuditInterval time.Duration
	// EventMemory is how long Outbox.Handler remembers an event from another
	// volume. Zero means seven days.
	EventMemory time.Duration
	// EnqueueTimeout is how long Outbox.IntendAndEnqueue waits for the bus. Zero means ten seconds.
	EnqueueTimeout time.Duration

	// Shared, if set, has the connections and the cache that this box shares with others.
	Shared *Shared
	// Propagator, if set, carries a trace from a commit's context to its jobs' handlers.
	Propagator Propagator
	// Logger gets the few events that an operator should know of. Nil discards them.
	Logger *slog.Logger
	// Knobs is for this module's tests.
	Knobs *knobs.Knobs
}

// check refuses what the parts would notice only after the directory was made, or never.
func (o *Options) check() error {
	switch {
	case strings.Contains(o.Dir, "://"):
		return errors.New("the directory is a URL: give a local path in Dir, and the URL in Remote")
	case o.ReadOnly && (o.Takeover || o.SetAsideDiverged):
		return errors.New("a read-only opening takes nothing over and sets nothing aside: unset ReadOnly, or Takeover and SetAsideDiverged")
	case o.NoFollow && !o.ReadOnly:
		return errors.New("only a replica follows a remote: set ReadOnly, or unset NoFollow")
	case o.Retention < 0 && o.Retention != rollup.NoRetention:
		return fmt.Errorf("the Retention %v is negative: use rollup.NoRetention to keep no restore points", o.Retention)
	}
	for name, negative := range map[string]bool{
		"MinRollupInterval": o.MinRollupInterval < 0, "MaxPollInterval": o.MaxPollInterval < 0, "StallAfter": o.StallAfter < 0,
		"Window": o.Window < 0, "WindowBytes": o.WindowBytes < 0, "AuditInterval": o.AuditInterval < 0,
		"EventMemory": o.EventMemory < 0, "EnqueueTimeout": o.EnqueueTimeout < 0,
	} {
		if negative {
			return fmt.Errorf("a negative %s was given: use 0 for the default", name)
		}
	}
	return nil
}

func (o *Options) forVolume() volume.Options {
	opts := volume.Options{
		Dir: o.Dir, Group: o.Group, Durability: o.Durability,
		ReadOnly: o.ReadOnly, MustExist: o.MustExist, Detach: o.Detach, OnDemand: o.OnDemand,
		CommitTimeout: o.CommitTimeout, BacklogLimit: o.BacklogLimit, Logger: o.Logger, Knobs: o.Knobs,
	}
	if o.Propagator != nil {
		opts.Headers = o.Propagator.Inject
	}
	return opts
}

func (o *Options) forRollup() rollup.Options {
	return rollup.Options{
		Takeover: o.Takeover, SetAsideDiverged: o.SetAsideDiverged, NoFollow: o.NoFollow,
		MinRollupInterval: o.MinRollupInterval, Retention: o.Retention, MaxPollInterval: o.MaxPollInterval, Logger: o.Logger,
	}
}

func (o *Options) forOutbox() outbox.Options {
	return outbox.Options{
		ManualDrain: o.ManualDrain, Window: o.Window, WindowBytes: o.WindowBytes, AuditInterval: o.AuditInterval,
		StallAfter: o.StallAfter, EventMemory: o.EventMemory, EnqueueTimeout: o.EnqueueTimeout, Logger: o.Logger,
	}
}
