package commitlog

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

// HeaderBytes is the room that a frame passed to Append leaves before its payload.
const HeaderBytes = 40

type frameKind uint32

const (
	kindCommits frameKind = iota + 1
	kindNext              // the log goes on in the next segment
	kindClosed            // the log was closed here; the next append overwrites this frame
)

// frameHeader has a checksum apart from its payload's, so that looking for
// frames behind a bad one costs one small hash for each block.
type frameHeader struct {
	sum        uint64
	prevSum    uint64
	payloadSum uint64
	last       record.LSN // the last commit in the log up to and including this frame
	length     uint32
	kind       frameKind
}

// size is the room that the frame takes in its segment.
func (h frameHeader) size() int64 { return disk.RoundUp(HeaderBytes + int64(h.length)) }

// position is a place in the log, with what the frame there must follow.
type position struct {
	offset  int64
	prevSum uint64
	last    record.LSN
}

func (p position) after(h frameHeader) position {
	return position{offset: p.offset + h.size(), prevSum: h.sum, last: h.last}
}

// sealFrame fills in frame's header, and returns the frame padded to whole, aligned blocks.
func sealFrame(frame []byte, kind frameKind, last record.LSN, salt uint64, at position) ([]byte, frameHeader) {
	payload := frame[HeaderBytes:]
	h := frameHeader{prevSum: at.prevSum, payloadSum: xxh3.HashSeed(payload, salt), last: last, length: uint32(len(payload)), kind: kind}
	le := binary.LittleEndian
	le.PutUint64(frame[8:], h.prevSum)
	le.PutUint64(frame[16:], h.payloadSum)
	le.PutUint64(frame[24:], uint64(h.last))
	le.PutUint32(frame[32:], h.length)
	le.PutUint32(frame[36:], uint32(h.kind))
	h.sum = headerSum(frame, salt, at.offset)
	le.PutUint64(frame, h.sum)

	size := int(h.size())
	if !disk.Aligned(frame) || cap(frame) < size {
		frame = append(disk.Blocks(size)[:0], frame...)
	}
	clear(frame[len(frame):size])
	return frame[:size], h
}

func headerSum(frame []byte, salt uint64, offset int64) uint64 {
	return xxh3.HashSeed(frame[8:HeaderBytes], salt+uint64(offset))
}

// parseFrameHeader reports whether block, read at offset, starts a frame of the segment with this salt.
func parseFrameHeader(block []byte, salt uint64, offset int64) (frameHeader, bool) {
	r := record.NewReader(block)
	h := frameHeader{sum: r.Uint64(), prevSum: r.Uint64(), payloadSum: r.Uint64(), last: record.LSN(r.Uint64())}
	lengthAndKind := r.Uint64()
	h.length, h.kind = uint32(lengthAndKind), frameKind(lengthAndKind>>32)
	return h, !r.Failed() && kindCommits <= h.kind && h.kind <= kindClosed && h.sum == headerSum(block, salt, offset)
}
