package rollup

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

const (
	// The first read of a slot brings its header and, for most slots, all of it.
	slotPeekBytes = 64 << 10
	// A writer remembers the small objects that it wrote, and merges them without a GET.
	rememberBytes   = 1 << 20
	startCacheBytes = 12 << 20
	maxPointerBytes = 4 << 10
)

// bucket reads and writes one volume's objects.
type bucket struct {
	client *remote.Client
	codec  codec
	// starts holds the first bytes of objects, or all of them.
	starts *cache[objectID, []byte]
}

func newBucket(store remote.Store) *bucket {
	return &bucket{client: remote.NewClient(store), starts: newCache[objectID](startCacheBytes, func(b []byte) int { return cap(b) })}
}

// about names the object in an error of its content.
func (b *bucket) about(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s/%s: %w", b.client, key, err)
}

// readSlot returns a slot's header, or an error that matches remote.ErrNotFound.
func (b *bucket) readSlot(ctx context.Context, number slotNumber) (*slot, error) {
	key := number.key()
	data, _, err := b.client.Read(ctx, key, remote.Range{Length: slotPeekBytes})
	if err == nil && len(data) == slotPeekBytes && sealedBytes(data) > slotPeekBytes {
		data, _, err = b.client.Read(ctx, key, remote.Range{Length: sealedBytes(data)})
	}
	if err != nil {
		return nil, err
	}
	s, err := b.codec.decodeSlot(number, data)
	if err != nil {
		return nil, b.about(key, err)
	}
	if s.kind&(kindRollup|kindCheckpoint) != 0 {
		b.starts.add(objectID{slot: number}, data)
	}
	return s, nil
}

// create writes a slot or a segment once.
func (b *bucket) create(ctx context.Context, id objectID, data []byte) error {
	err := b.client.Create(ctx, id.key(), data)
	if err == nil && cap(data) <= rememberBytes {
		b.starts.add(id, data)
	}
	return err
}

// readBlocks fetches adjacent extents of one object in one request, and
// returns their checked content. Nobody may write to the results.
func (b *bucket) readBlocks(ctx context.Context, extents ...extent) ([][]byte, error) {
	object, start, end := extents[0].object, extents[0].offset, extents[len(extents)-1].end()
	var data []byte
	if cached, _ := b.starts.get(object); end <= int64(len(cached)) {
		data = cached[start:end]
	} else if end > start {
		var err error
		if data, _, err = b.client.Read(ctx, object.key(), remote.Range{Offset: start, Length: end - start}); err != nil {
			return nil, err
		}
	}
	if int64(len(data)) != end-start {
		return nil, b.about(object.key(), record.Corruptf("it ends before byte %d", end))
	}
	blocks := make([][]byte, len(extents))
	for i, e := range extents {
		block := data[e.offset-start : e.end()-start : e.end()-start]
		if xxh3.Hash(block) != e.checksum {
			return nil, b.about(object.key(), record.Corruptf("the block at byte %d fails its checksum", e.offset))
		}
		var err error
		if blocks[i], err = b.codec.unpack(block, e.raw); err != nil {
			return nil, b.about(object.key(), err)
		}
	}
	return blocks, nil
}

func (b *bucket) readIndex(ctx context.Context, t *table) (*tableIndex, error) {
	blocks, err := b.readBlocks(ctx, t.index)
	if err != nil {
		return nil, err
	}
	index, err := decodeIndex(t, blocks[0])
	return index, b.about(t.index.object.key(), err)
}

func (b *bucket) readFrames(ctx context.Context, frames []frame) ([][]byte, error) {
	extents := make([]extent, len(frames))
	for i := range frames {
		extents[i] = frames[i].extent
	}
	return b.readBlocks(ctx, extents...)
}

func (b *bucket) readDelta(ctx context.Context, e extent) (*record.Delta, error) {
	blocks, err := b.readBlocks(ctx, e)
	if err != nil {
		return nil, err
	}
	delta, _, err := record.DecodeDelta(blocks[0])
	return delta, b.about(e.object.key(), err)
}

// readPointer reads an object that holds one slot number. An absent one holds zero.
func (b *bucket) readPointer(ctx context.Context, key string) (slotNumber, remote.Version, error) {
	data, version, err := b.client.Read(ctx, key, remote.Range{Length: maxPointerBytes})
	if errors.Is(err, remote.ErrNotFound) {
		return 0, "", nil
	}
	if err != nil {
		return 0, "", err
	}
	number, err := b.codec.decodePointer(data)
	return number, version, b.about(key, err)
}

func (c *codec) encodePointer(number slotNumber) []byte {
	return c.seal(pointerMagic, appendNumbers(nil, uint64(number)))
}

func (c *codec) decodePointer(data []byte) (slotNumber, error) {
	r, err := c.unseal(pointerMagic, data)
	if err != nil {
		return 0, err
	}
	return slotNumber(r.Uvarint()), r.Finish("slot pointer")
}

// boundary returns the slot below which clean-up may have deleted. Whenever it
// is not zero, it is a checkpoint.
func (b *bucket) boundary(ctx context.Context) (slotNumber, error) {
	number, _, err := b.readPointer(ctx, boundaryKey)
	return number, err
}

// raiseBoundary returns once the boundary is at least to.
func (b *bucket) raiseBoundary(ctx context.Context, to slotNumber) error {
	// A refusal means that another writer raised it, so each try must find it higher.
	for refusedAt := to; ; {
		current, version, err := b.readPointer(ctx, boundaryKey)
		if err != nil || current >= to {
			return err
		}
		if current == refusedAt {
			return fmt.Errorf("%s refused a conditional write of %s, which nobody had changed; it must honour If-Match with the ETag that it gave", b.client, boundaryKey)
		}
		refusedAt = current
		err = b.client.Put(ctx, boundaryKey, b.codec.encodePointer(to), remote.Condition{Absent: current == 0, Matches: version})
		if !errors.Is(err, remote.ErrPrecondition) {
			return err
		}
	}
}

// errOvertaken says that clean-up has passed a slot that the caller relied on.
var errOvertaken = fmt.Errorf("%w: the writer's clean-up has removed the state that was being read; open the volume again, or give the writer a longer retention", volume.ErrExpired)

// confirm ends a read of the log from slot oldest on, whose outcome was err.
// Whatever was seen below the boundary counts for nothing, be it a gap, a void
// claim, or the look of damage. Above it, a gap is damage.
func (b *bucket) confirm(ctx context.Context, oldest slotNumber, err error) error {
	missing := errors.Is(err, remote.ErrNotFound)
	if err != nil && !missing && !errors.Is(err, record.ErrCorrupt) {
		return unavailable(ctx, err)
	}
	boundary, boundaryErr := b.boundary(ctx)
	switch {
	case boundaryErr != nil:
		return unavailable(ctx, boundaryErr)
	case boundary > oldest:
		return errOvertaken
	case missing:
		return record.Corruptf("an object that the log needs is missing: %v", err)
	}
	return err
}

// explain is confirm for reads of extents, whose checksums make a success final.
func (b *bucket) explain(ctx context.Context, oldest slotNumber, err error) error {
	if err == nil {
		return nil
	}
	return b.confirm(ctx, oldest, err)
}
