package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// Shadow replicates one opening of one volume. Pass it to [volume.Open], which
// calls RestoreIfMissing, Start and Stop.
type Shadow struct {
	bucket  *bucket
	options Options
	health  health
	created time.Time
	started atomic.Bool

	// These are set while the volume opens.
	link     *volume.Link
	loaded   *state // what RestoreIfMissing found, until Start has used it
	restored bool
	base     *base
	writer   *writer
	follower *follower
}

var _ volume.Shadow = (*Shadow)(nil)

// New returns a shadow in store, which it does not contact yet. The caller
// closes the store, after the volume.
func New(store remote.Store, options Options) *Shadow {
	b := newBucket(store)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler)).With(slog.String("remote", store.String()))
	return &Shadow{bucket: b, options: options, health: health{logger: options.Logger}, created: time.Now()}
}

func (s *Shadow) attach(link *volume.Link) error {
	if s.started.Load() {
		return errors.New("a Shadow serves one opening: make a new one with rollup.New")
	}
	s.link = link
	return s.options.check()
}

// RestoreIfMissing loads the remote's volume into an empty directory, except for
// the page bodies, or reports that the remote holds none.
func (s *Shadow) RestoreIfMissing(ctx context.Context, link *volume.Link) (restored bool, err error) {
	if err := s.attach(link); err != nil {
		return false, err
	}
	s.loaded, err = untilNotOvertaken(func() (*state, error) {
		st, err := s.bucket.load(ctx)
		if err != nil || !st.hasVolume() {
			return st, err
		}
		// A writer that is going to be refused leaves the directory empty.
		if !link.Local().ReadOnly {
			if _, err := s.checkLock(ctx, st); err != nil {
				return nil, err
			}
		}
		return st, s.restore(ctx, st)
	})
	return err == nil && s.restored, unavailable(ctx, err)
}

// Start claims the remote and begins to upload, or for a read-only volume to follow.
func (s *Shadow) Start(ctx context.Context, link *volume.Link) (err error) {
	if err := s.attach(link); err != nil {
		return err
	}
	s.started.Store(true)
	st := s.loaded
	s.loaded = nil
	if link.Local().ReadOnly {
		r, err := s.startReading(ctx, st)
		if err == nil && !s.options.NoFollow {
			s.follower = s.follow(r)
		}
		return unavailable(ctx, err)
	}
	if st == nil {
		st, err = s.bucket.load(ctx)
	}
	if err == nil {
		s.writer, err = s.startWriting(ctx, st)
	}
	return unavailable(ctx, err)
}

// unavailable marks a store's passing failure as one that is worth a later retry.
func unavailable(ctx context.Context, err error) error {
	if errors.Is(err, remote.ErrUnreachable) && !errors.Is(err, volume.ErrUnavailable) && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", volume.ErrUnavailable, err)
	}
	return err
}

// Status reports on the shadow without contacting the store.
func (s *Shadow) Status() volume.ShadowStatus {
	usage := s.bucket.client.Usage()
	return volume.ShadowStatus{
		Remote: s.bucket.client.String(), Restored: s.restored, LastContact: s.bucket.client.LastContact(), Err: s.health.all(),
		Gets: usage.Gets, Puts: usage.Puts, Lists: usage.Lists, Deletes: usage.Deletes, BytesRead: usage.BytesRead, BytesWritten: usage.BytesWritten,
		MonthlyCost: monthlyCost(usage, max(time.Since(s.created), time.Minute)),
	}
}

// Stop uploads what is left and releases the remote, as far as ctx allows.
func (s *Shadow) Stop(ctx context.Context) error {
	defer s.bucket.starts.purge()
	if s.follower != nil {
		s.follower.stop()
		<-s.follower.done
	}
	if s.writer != nil {
		return s.writer.stop(ctx)
	}
	return nil
}

// Compact merges all that is in the remote into one layer, and deletes what the
// retention no longer covers. A writer does this by itself, in steps, as it
// commits; Compact is for one that has just deleted much, and will then be idle.
func (s *Shadow) Compact(ctx context.Context) error {
	if s.writer == nil {
		return errors.New("only a volume that is open for writing can compact its remote")
	}
	return s.writer.compact(ctx)
}
