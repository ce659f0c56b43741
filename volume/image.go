package volume

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/commitlog"
	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// exportPieceBytes is the size of the pieces that Export yields.
const exportPieceBytes = 1 << 20

// Image is a whole volume at one commit, as a [Shadow] loads and saves it.
type Image struct {
	Group   branded.ID
	Head    record.Head
	Lineage Lineage
	// Pieces come oldest first: a later page or mark wins, tallies add up, and no
	// run comes twice. Their heads are ignored. The volume keeps their bytes.
	Pieces iter.Seq2[*record.Delta, error]
	// Base, if set, has the pages that Pieces leaves out. Descriptor, which must
	// then not be empty, is kept so that the shadow can make it again.
	Base       Base
	Descriptor []byte
}

// rebuild empties the directory, starts it at the image's head, and marks it
// whole once fill has returned. Until then it is in the given phase.
func (v *Volume) rebuild(during phase, image Image, fill func() error) error {
	fsys := v.cfg.FS
	if err := v.identity.update(func(id *identity) { id.phase = during }); err != nil {
		return err
	}
	if err := v.closeFiles(); err != nil {
		return err
	}
	for _, dir := range dataDirs {
		if err := fsys.RemoveAll(fsys.PathJoin(v.cfg.path, dir)); err != nil {
			return err
		}
	}
	disk.SyncAncestors(fsys, v.cfg.path)
	err := disk.SyncDir(fsys, v.cfg.path)
	if err != nil {
		return err
	}
	if v.log, err = commitlog.Create(v.logOptions(), image.Head.LSN+1); err != nil {
		return err
	}
	if err := v.openStore(store.Create); err != nil {
		return err
	}
	_, err = v.store.Write(func(b *store.Batch) {
		if b.Head, v.base = image.Head, image.Base; image.Base != nil {
			b.Base = image.Descriptor
		}
	})
	if err != nil {
		return err
	}
	if err := v.loadCheckpoint(); err != nil {
		return err
	}
	if err := fill(); err != nil {
		return err
	}
	return v.identity.update(func(id *identity) {
		id.phase, id.group, id.lineage, id.fencedAtClose = phaseWhole, image.Group, image.Lineage, 0
		id.attached = during == phaseCopying && v.cfg.Shadow != nil
	})
}

// loadPieces applies an image's pieces straight to the checkpoint, past the log.
func (v *Volume) loadPieces(ctx context.Context, image Image) error {
	if image.Base != nil && len(image.Descriptor) == 0 {
		return errors.New("an image with a base needs a descriptor")
	}
	if image.Pieces == nil {
		return nil
	}
	for piece, err := range image.Pieces {
		if err == nil {
			err = v.awaitCheckpoint(ctx)
		}
		if err != nil {
			return err
		}
		v.loadPiece(*piece)
	}
	return v.checkpoint(ctx)
}

func (v *Volume) loadPiece(piece record.Delta) {
	v.lock()
	defer v.mu.Unlock()
	piece.Head = v.head
	v.apply(&piece)
}

// Create makes a fork: a new volume in an empty directory, with an image's
// contents. It has a new group (opts.Group, or a minted one), no remote, and its
// queues are paused, so that old jobs run again only when somebody says so.
func Create(ctx context.Context, opts Options, image Image) (err error) {
	opts.Shadow, opts.ReadOnly, opts.MustExist = nil, false, false
	v, err := acquire(ctx, opts)
	if err != nil {
		return err
	}
	defer func() {
		v.stop(ErrClosed)
		err = errors.Join(err, v.release())
	}()
	if v.identity.get().phase == phaseWhole {
		return fmt.Errorf("%s already holds a volume, which is never overwritten: choose an empty or new directory", opts.Dir)
	}
	original := image.Group
	if image.Group, err = v.newGroup(); err != nil {
		return err
	}
	if image.Group == original {
		return fmt.Errorf("a fork cannot keep the group %s: leave Group empty", original)
	}
	if image.Lineage = nil; image.Base != nil {
		image.Descriptor = []byte("fork") // never read: the pages are all copied before the directory is whole
	}
	return v.rebuild(phaseCopying, image, func() error { return v.fillFork(ctx, image) })
}

func (v *Volume) fillFork(ctx context.Context, image Image) error {
	if err := v.loadPieces(ctx, image); err != nil {
		return err
	}
	var pause record.Delta
	for _, name := range v.Queues() {
		pause.Queues = append(pause.Queues, record.Queue{Name: name, Tally: record.Tally{Switch: record.Pause}})
	}
	v.loadPiece(pause)
	if err := v.checkpoint(ctx); err != nil || image.Base == nil {
		return err
	}
	return v.copyBase(ctx)
}

// Export calls fn with an image of the whole volume. Its pieces hold the pages
// in order, then the marks in order, then the queues by name, each with its
// tally in its last piece. They may be read until fn returns.
func (l *Link) Export(ctx context.Context, fn func(Image) error) error {
	v := l.v
	if err := v.checkpoint(ctx); err != nil {
		return err
	}
	layers, _ := v.pin(&v.orderedLSN)
	defer layers.stored.Release()
	return fn(Image{Group: v.Group(), Head: layers.stored.Head, Lineage: v.Lineage(), Pieces: v.pieces(ctx, layers.stored)})
}

var errStopped = errors.New("the consumer has stopped")

// pieces yields all of a checkpoint.
func (v *Volume) pieces(ctx context.Context, stored *store.Version) iter.Seq2[*record.Delta, error] {
	return func(yield func(*record.Delta, error) bool) {
		e := exporter{v: v, ctx: ctx, stored: stored, yield: yield}
		var err error
		for _, step := range []func() error{e.pages, e.marks, e.queues, e.flush} {
			if err == nil {
				err = step()
			}
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

type exporter struct {
	v      *Volume
	ctx    context.Context
	stored *store.Version
	yield  func(*record.Delta, error) bool
	piece  record.Delta
	bytes  int
}

func (e *exporter) added(bytes int) error {
	if e.bytes += itemOverhead + bytes; e.bytes < exportPieceBytes {
		return nil
	}
	return e.flush()
}

func (e *exporter) flush() error {
	piece := e.piece
	piece.First, piece.Head = 1, e.stored.Head
	if e.piece, e.bytes = (record.Delta{}), 0; !e.yield(&piece, nil) {
		return errStopped
	}
	return e.v.usable(e.ctx)
}

func (e *exporter) pages() error {
	for page, err := range live(e.v.storedPages(e.ctx, e.stored, 0, MaxPageIdx), 0) {
		if err != nil {
			return err
		}
		e.piece.Pages = append(e.piece.Pages, record.Page{Idx: page.Key, Data: page.Value})
		if err := e.added(len(page.Value)); err != nil {
			return err
		}
	}
	return nil
}

func (e *exporter) marks() error {
	for mark, err := range live(overlay(e.stored.Marks("", lastMarkKey), noItems[string]), e.stored.Head.Time) {
		if err != nil {
			return err
		}
		e.piece.Marks = append(e.piece.Marks, record.Mark(mark))
		if err := e.added(len(mark.Key) + len(mark.Value)); err != nil {
			return err
		}
	}
	return nil
}

func (e *exporter) queues() error {
	queues, err := e.stored.Queues()
	if err != nil {
		return err
	}
	for _, q := range queues {
		for _, run := range q.Runs {
			if run.Data, err = e.stored.Run(q.Name, record.Span{After: run.After, Last: run.Last}); err != nil {
				return err
			}
			into := e.queue(q.Name)
			into.Runs = append(into.Runs, run)
			if err := e.added(len(run.Data)); err != nil {
				return err
			}
		}
		e.queue(q.Name).Tally = q.Tally
	}
	return nil
}

func (e *exporter) queue(name string) *record.Queue {
	if n := len(e.piece.Queues); n == 0 || e.piece.Queues[n-1].Name != name {
		e.piece.Queues = append(e.piece.Queues, record.Queue{Name: name})
	}
	return &e.piece.Queues[len(e.piece.Queues)-1]
}
