package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/internal/store"
)

// Durability says when a commit on a volume with a remote is acknowledged.
type Durability uint8

const (
	// Replicated acknowledges a commit once the bucket has it, so it survives the
	// loss of the machine. With no remote it is the same as Local.
	Replicated Durability = iota
	// Local acknowledges a commit once it is synced, so it survives power loss.
	// The bucket follows within about a second.
	Local
)

func (d Durability) String() string {
	if d == Local {
		return "local"
	}
	return "replicated"
}

// Defaults for the zero fields of [Options].
const (
	DefaultCommitTimeout = 30 * time.Second
	DefaultBacklogLimit  = 4 << 30
	DefaultCacheBytes    = 48 << 20
)

// Options configures [Open]. Only Dir is required.
type Options struct {
	// Dir is the volume's directory. It is created if it is missing.
	Dir string
	// Group is the volume's identity, a branded id. A new volume mints one if it
	// is empty, and an existing volume with another is refused.
	Group string
	// Shadow replicates the volume. Nil means none.
	Shadow     Shadow
	Durability Durability
	// ReadOnly refuses commits. With a Shadow the volume is a replica and Dir is
	// its cache. Without one, nothing in Dir is changed.
	ReadOnly bool
	// MustExist refuses to create a volume.
	MustExist bool
	// Detach lets a directory that has had a remote go on without one.
	Detach bool
	// OnDemand fetches a restored volume's pages only as they are read, until Hydrate is called.
	OnDemand bool
	// CommitTimeout is how long a commit waits for the bucket.
	CommitTimeout time.Duration
	// BacklogLimit is the most bytes of unsettled intents in one queue.
	BacklogLimit int64
	// Cache may be shared by many volumes. Nil gives the volume one of its own.
	Cache *Cache
	// Headers, if set, gives the headers to add to each intent of a commit, from
	// the commit's context: a trace, for example. An intent's own headers win.
	Headers func(context.Context) map[string]string
	// Logger gets the few events that an operator should know of. Nil discards them.
	Logger *slog.Logger
	// Knobs is for this module's tests.
	Knobs *knobs.Knobs
}

// Cache holds recently read data for any number of volumes.
type Cache struct {
	mu     sync.RWMutex
	shared *store.Cache // nil once closed
}

// NewCache returns a cache that grows to about the given number of bytes.
func NewCache(bytes int64) *Cache { return &Cache{shared: store.NewCache(max(bytes, 1<<20))} }

// Close frees the cache once the volumes that use it are closed. Call it after the
// last Open that uses it. Closing it again does nothing.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shared != nil {
		c.shared.Close()
		c.shared = nil
	}
}

// settings is Options, checked and with its defaults filled in.
type settings struct {
	Options
	knobs.Knobs
	group branded.ID
	// path is Dir for the filesystem, which holds if the process changes directory.
	path string
	// reserveBytes is the disk space that ordinary commits leave free.
	reserveBytes int64
}

const (
	defaultCheckpointBytes = 32 << 20
	defaultUnfencedBytes   = 4 << 30
	defaultHistoryWrites   = 1 << 16
	// reserveCheckpoints sizes the reserve: two checkpoints in the making, a log
	// segment, and room to reclaim and compact.
	reserveCheckpoints = 6
)

func (o Options) resolve() (s settings, err error) {
	switch {
	case o.Dir == "":
		return s, errors.New("no directory was given: set Dir")
	case o.Durability > Local:
		return s, fmt.Errorf("unknown durability %d: use volume.Replicated or volume.Local", o.Durability)
	case o.CommitTimeout < 0 || o.BacklogLimit < 0:
		return s, errors.New("a negative CommitTimeout or BacklogLimit was given: use 0 for the default")
	case o.Detach && (o.Shadow != nil || o.ReadOnly):
		return s, errors.New("detaching is for an opening that writes and has no remote: unset Detach")
	}
	if o.Group != "" {
		if s.group, err = branded.Parse(o.Group); err != nil {
			return s, fmt.Errorf("the group %w; leave it empty to have one minted", err)
		}
	}
	if o.Knobs != nil {
		s.Knobs = *o.Knobs
	}
	o.CommitTimeout = cmp.Or(o.CommitTimeout, DefaultCommitTimeout)
	o.BacklogLimit = cmp.Or(o.BacklogLimit, DefaultBacklogLimit)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	s.Options, s.path = o, o.Dir
	if s.FS == nil {
		s.FS = disk.OS()
		if s.path, err = filepath.Abs(o.Dir); err != nil {
			return s, fmt.Errorf("finding %s: %w", o.Dir, err)
		}
	}
	if s.Now == nil {
		s.Now = time.Now
	}
	s.CheckpointBytes = cmp.Or(s.CheckpointBytes, defaultCheckpointBytes)
	s.UnfencedBytes = cmp.Or(s.UnfencedBytes, defaultUnfencedBytes)
	s.HistoryWrites = cmp.Or(s.HistoryWrites, defaultHistoryWrites)
	return s, nil
}

// fitToDisk scales the reserve, and the checkpoints that it must hold, to a quarter of a small filesystem.
func (s *settings) fitToDisk() {
	if usage, err := s.FS.GetDiskUsage(s.path); err == nil && usage.TotalBytes > 0 {
		s.CheckpointBytes = min(s.CheckpointBytes, max(int64(usage.TotalBytes/4/reserveCheckpoints), 64<<10))
	}
	s.reserveBytes = reserveCheckpoints * s.CheckpointBytes
}
