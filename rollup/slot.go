package rollup

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

// slotKind says what a slot holds. A rollup and a checkpoint may share a slot,
// so that a checkpoint costs a busy writer no request and no delay.
type slotKind byte

const (
	kindClaim slotKind = 1 << iota
	kindRollup
	kindCheckpoint
	kindRelease
)

// slot is the header of one slot of the log.
type slot struct {
	number slotNumber
	kind   slotKind
	nonce  record.Nonce
	time   int64 // Unix nanoseconds; it never goes back, except in a claim

	host string // of a claim, which has none of the fields below

	base       slotNumber  // the newest checkpoint at or before this slot; 0 if there is none
	head       record.Head // after this slot
	checkpoint *checkpoint
	rollup     *layer // lies on top of the checkpoint, if the slot has both
}

// checkpoint is everything that the slots before it add up to.
type checkpoint struct {
	group   branded.ID
	lineage record.Lineage
	claims  []slotNumber // every claim so far, rising
	// retention stays in force until an opening sets another, so that a tool
	// which opens with the defaults does not cut the restore points short.
	retention time.Duration
	// floors are earlier checkpoints, oldest first, that clean-up may cut the log at.
	floors []floor
	// A segment that sorts before sealed, and that this slot does not name, is
	// never named again: it was merged away, or its upload was abandoned.
	sealed objectID
	layers []*layer
}

type floor struct {
	slot slotNumber
	time int64
}

// encodeSlot returns the object for s. body is the segment that extents with a zero
// object refer to.
func (c *codec) encodeSlot(s *slot, body []byte) []byte {
	b := append(appendNumbers(make([]byte, 0, 256), uint64(s.number)), byte(s.kind))
	b = binary.LittleEndian.AppendUint64(append(b, s.nonce[:]...), uint64(s.time))
	if s.kind == kindClaim {
		return c.seal(slotMagic, record.AppendBytes(b, s.host))
	}
	b = s.head.Append(appendNumbers(b, uint64(s.base)))
	if s.kind&kindRollup != 0 {
		b = appendLayer(b, s.rollup)
	}
	if s.kind&kindCheckpoint != 0 {
		b = appendCheckpoint(b, s.checkpoint)
	}
	return append(c.seal(slotMagic, b), body...)
}

func appendCheckpoint(b []byte, c *checkpoint) []byte {
	b = c.lineage.Append(record.AppendID(b, c.group))
	b = appendList(b, c.claims, func(b []byte, n slotNumber) []byte { return appendNumbers(b, uint64(n)) })
	b = appendList(appendNumbers(b, uint64(c.retention)), c.floors, func(b []byte, f floor) []byte {
		return binary.LittleEndian.AppendUint64(appendNumbers(b, uint64(f.slot)), uint64(f.time))
	})
	return appendList(appendNumbers(b, uint64(c.sealed.slot), c.sealed.seq), c.layers, appendLayer)
}

// decodeSlot reads the header that data starts with, which must be that of slot number.
func (c *codec) decodeSlot(number slotNumber, data []byte) (*slot, error) {
	r, err := c.unseal(slotMagic, data)
	if err != nil {
		return nil, err
	}
	s := &slot{number: slotNumber(r.Uvarint()), kind: slotKind(r.Byte()), nonce: readNonce(r), time: int64(r.Uint64())}
	switch s.kind {
	case kindClaim:
		s.host = string(r.Bytes())
	case kindRollup, kindCheckpoint, kindRollup | kindCheckpoint, kindRelease:
		s.readContent(r)
	default:
		r.Fail()
	}
	if err := r.Finish("slot header"); err != nil {
		return nil, err
	}
	if s.number != number {
		return nil, record.Corruptf("it holds slot %d", s.number)
	}
	for _, l := range s.layers() {
		for e := range l.extents() {
			if e.object == (objectID{}) {
				e.object.slot, e.offset = number, e.offset+sealedBytes(data)
			}
		}
	}
	return s, nil
}

func (s *slot) readContent(r *record.Reader) {
	s.base, s.head = slotNumber(r.Uvarint()), record.ReadHead(r)
	below := s.head.LSN
	if s.kind&kindRollup != 0 {
		if s.rollup = readLayer(r); s.rollup.last != s.head.LSN || s.base == 0 {
			r.Fail()
		}
		below = s.rollup.first - 1
	}
	if s.base > s.number || (s.base == s.number) != (s.kind&kindCheckpoint != 0) {
		r.Fail()
	}
	if s.kind&kindCheckpoint == 0 {
		return
	}
	c := &checkpoint{group: record.ReadID(r), lineage: record.ReadLineage(r)}
	c.claims = record.ReadList(r, 1, func(r *record.Reader) slotNumber { return slotNumber(r.Uvarint()) })
	c.retention = time.Duration(readBounded(r, math.MaxInt64))
	c.floors = record.ReadList(r, 9, func(r *record.Reader) floor { return floor{slotNumber(r.Uvarint()), int64(r.Uint64())} })
	c.sealed = objectID{slot: slotNumber(r.Uvarint()), seq: r.Uvarint()}
	c.layers = readStack(r, below)
	if len(c.claims) == 0 || len(c.lineage) == 0 {
		r.Fail()
	}
	s.checkpoint = c
}

// layers returns the layers that the slot names, oldest first.
func (s *slot) layers() []*layer {
	var layers []*layer
	if s.checkpoint != nil {
		layers = append(layers, s.checkpoint.layers...)
	}
	if s.rollup != nil {
		layers = append(layers, s.rollup)
	}
	return layers
}
