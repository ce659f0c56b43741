package rollup

import (
	"context"
	"errors"
	"slices"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
)

// cleanUp deletes what no state from the checkpoint at floor on can need,
// except the pinned objects.
//
// That follows from the checkpoint alone, so it is safe for a writer that was
// deposed long ago: a later state names only objects that the checkpoint names,
// slots after it, and segments that were not sealed in it.
func (b *bucket) cleanUp(ctx context.Context, floor slotNumber, pinned map[objectID]bool) error {
	s, err := b.readSlot(ctx, floor)
	if err == nil && s.checkpoint == nil {
		err = b.about(floor.key(), record.Corruptf("it is not the checkpoint that the log says it is"))
	}
	if err != nil {
		if err = b.confirm(ctx, floor, err); errors.Is(err, errOvertaken) {
			return nil // a successor has cleaned further
		}
		return err
	}
	named := objectsOf(s.layers())
	needed := func(id objectID) bool { return named[id] || pinned[id] }

	// The boundary goes first: it is how a reader or a claimant learns that a
	// slot which it found free, or filled, may be a reused one.
	if err := b.raiseBoundary(ctx, floor); err != nil {
		return err
	}
	err = b.sweep(ctx, slotPrefix, floor.key(), func(id objectID) bool {
		// A claim stays for ever. It is the fence of the writer before it.
		_, isClaim := slices.BinarySearch(s.checkpoint.claims, id.slot)
		return id.slot < floor && !isClaim && !needed(id)
	})
	if err != nil {
		return err
	}
	return b.sweep(ctx, segmentPrefix, "", func(id objectID) bool { return id.before(s.checkpoint.sealed) && !needed(id) })
}

// sweep deletes the garbage among the keys that sort after the given one.
func (b *bucket) sweep(ctx context.Context, prefix, after string, garbage func(objectID) bool) error {
	var doomed []string
	for entry, err := range b.client.List(ctx, prefix, after, remote.MaxBatch) {
		if err != nil {
			return err
		}
		if id, ours := parseKey(entry.Key); ours && garbage(id) {
			doomed = append(doomed, entry.Key)
		}
		if len(doomed) == remote.MaxBatch {
			if err := b.client.Delete(ctx, doomed); err != nil {
				return err
			}
			doomed = nil
		}
	}
	return b.client.Delete(ctx, doomed)
}
