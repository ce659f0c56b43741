package graftbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// closeTimeout gives handlers their grace period, and then the bucket its time.
const closeTimeout = 20 * time.Second

// Box is an open volume with its remote and its bus.
type Box struct {
	propagator Propagator

	shared  *Shared
	bus     bus.Bus
	store   remote.Store // nil without a remote
	volume  *volume.Volume
	outbox  *outbox.Outbox
	control *control.Server // nil without a socket

	closing  sync.Once
	closeErr error
}

// Open opens, restores or creates the volume in opts.Dir, and starts to replicate
// its commits and publish its jobs. Bad options are refused before anything is
// created. ctx bounds the opening only.
func Open(ctx context.Context, opts Options) (*Box, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	b := &Box{propagator: opts.Propagator, shared: opts.Shared}
	if b.shared == nil {
		b.shared = new(Shared)
		defer b.shared.Close() // which takes effect when the box leaves
	}
	cache, err := b.shared.join()
	if err != nil {
		return nil, err
	}
	if err := b.start(ctx, &opts, cache); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Box) start(ctx context.Context, opts *Options, cache *volume.Cache) (err error) {
	if b.bus, err = b.shared.Bus(opts.Bus); err != nil {
		return err
	}
	volumeOpts := opts.forVolume()
	volumeOpts.Cache = cache
	if opts.Remote != "" {
		store, err := remote.Open(ctx, opts.Remote, remote.Options{Clients: &b.shared.clients})
		if err != nil {
			return err
		}
		b.store, volumeOpts.Shadow = store, rollup.New(store, opts.forRollup())
	}
	if b.volume, err = volume.Open(ctx, volumeOpts); err != nil {
		return err
	}
	if b.outbox, err = outbox.Open(b.volume, b.bus, opts.forOutbox()); err != nil {
		return err
	}
	if inspecting := opts.ReadOnly && opts.Remote == ""; inspecting || opts.NoControlSocket {
		return nil
	}
	// Some filesystems hold no sockets, and the volume works without one.
	b.control, err = control.Serve(opts.Dir, control.Target{Volume: b.volume, Outbox: b.outbox})
	if err != nil && opts.Logger != nil {
		opts.Logger.Warn("no control socket: the graftbox command cannot reach this volume while it is open", "dir", opts.Dir, "error", err)
	}
	return nil
}

// Volume returns the volume, which reads and commits. Close the Box, not the volume.
func (b *Box) Volume() *volume.Volume { return b.volume }

// Outbox returns the verbs for the volume's jobs.
func (b *Box) Outbox() *outbox.Outbox { return b.outbox }

// Bus returns the bus that the box publishes to, for worker.Run. Do not close it.
func (b *Box) Bus() bus.Bus { return b.bus }

// Work runs handler for this volume's jobs in a queue until ctx ends, and then
// returns nil. If the box stops first, it returns the reason.
func (b *Box) Work(ctx context.Context, queue string, handler worker.Handler, options ...worker.Option) error {
	return b.outbox.Work(ctx, queue, Traced(b.propagator, handler), options...)
}

// Drain is Work until every job of the queue that is ready or due is done or dead.
func (b *Box) Drain(ctx context.Context, queue string, handler worker.Handler, options ...worker.Option) error {
	return b.outbox.Drain(ctx, queue, Traced(b.propagator, handler), options...)
}

// Done is closed when the volume has stopped: it was closed or fenced, or its disk failed.
func (b *Box) Done() <-chan struct{} { return b.volume.Done() }

// Err returns why the volume stopped, or nil while it runs.
func (b *Box) Err() error { return b.volume.Err() }

// Health returns nil while commits reach the disk and the bucket, and jobs reach
// workers. It follows progress and sends no ping, so it is cheap enough for every probe.
func (b *Box) Health() error { return control.Target{Volume: b.volume, Outbox: b.outbox}.Health() }

// Status is a box's state at one moment.
type Status struct {
	volume.Status
	// Queues are sorted by name.
	Queues []outbox.QueueStats
}

// Status reports on the volume and its queues, without asking the bus or the
// bucket. With an error, as on a box that has stopped, only Queues is missing.
func (b *Box) Status(ctx context.Context) (Status, error) {
	queues, err := b.outbox.Stats(ctx)
	return Status{Status: b.volume.Status(), Queues: queues}, err
}

// Close is Shutdown with a deadline of twenty seconds.
func (b *Box) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return b.Shutdown(ctx)
}

// Shutdown stops every Work gracefully, settles the jobs that are finished, sends
// the bucket what it lacks, releases the remote and closes the directory. What
// ctx leaves no time for is done by the next opening, and no commit is lost.
// Calling it again returns the same result.
func (b *Box) Shutdown(ctx context.Context) error {
	b.closing.Do(func() { b.closeErr = b.shutdown(ctx) })
	return b.closeErr
}

// shutdown also undoes an opening that failed halfway.
func (b *Box) shutdown(ctx context.Context) error {
	var errs []error
	if b.control != nil {
		errs = append(errs, b.control.Close())
	}
	if b.outbox != nil {
		errs = append(errs, b.shutdownOutbox(ctx))
	}
	if b.volume != nil {
		errs = append(errs, b.volume.Shutdown(ctx))
	}
	if b.store != nil {
		errs = append(errs, b.store.Close())
	}
	return errors.Join(append(errs, b.shared.leave())...)
}

// shutdownOutbox keeps half of the time back, so that a stuck handler or a silent
// bus cannot leave the remote unreleased.
func (b *Box) shutdownOutbox(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	return b.outbox.Shutdown(ctx)
}
