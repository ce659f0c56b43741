package rollup

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/record"
)

const (
	formatVersion = 1

	slotMagic       = "GBSL"
	segmentMagic    = "GBSG"
	pointerMagic    = "GBPT"
	noteMagic       = "GBNT"
	descriptorMagic = "GBBA"

	// An envelope is a checksum, a magic, a version, and a block's two sizes.
	envelopeBytes = 8 + 4 + 4 + 4 + 4

	// maxBlockBytes leaves room for the largest commit as one run.
	maxBlockBytes = 96 << 20
	// No zstd frame expands more than this: its best block is 4 bytes for 128 KiB.
	maxExpansion = 32 << 10
	// Below this, zstd's own header eats what it saves.
	minCompressBytes = 256
)

// codec packs blocks. A block is one zstd frame, or the bytes themselves where
// that is no larger. The pools belong to one volume and empty while it is idle.
type codec struct{ encoders, decoders sync.Pool }

// pack appends raw to dst as a block.
func (c *codec) pack(dst, raw []byte) []byte {
	if len(raw) < minCompressBytes {
		return append(dst, raw...)
	}
	encoder, ok := c.encoders.Get().(*zstd.Encoder)
	if !ok {
		// Only a bad option fails, and these are constants.
		encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(256<<10), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
	}
	defer c.encoders.Put(encoder)
	start := len(dst)
	if dst = encoder.EncodeAll(raw, dst); len(dst)-start >= len(raw) {
		return append(dst[:start], raw...)
	}
	return dst
}

// plausibleBlock reports whether a block could have these sizes.
func plausibleBlock(stored, raw uint64) bool {
	return stored <= raw && raw <= maxBlockBytes && raw <= stored*maxExpansion
}

// unpack returns a block's content, which may alias it. The sizes have passed plausibleBlock.
func (c *codec) unpack(block []byte, rawBytes int) ([]byte, error) {
	if len(block) == rawBytes {
		return block, nil
	}
	decoder, ok := c.decoders.Get().(*zstd.Decoder)
	if !ok {
		decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(maxBlockBytes))
	}
	defer c.decoders.Put(decoder)
	const overrun = 16 // lets the decoder use its fast copy up to the last byte
	raw, err := decoder.DecodeAll(block, make([]byte, 0, rawBytes+overrun))
	if err != nil || len(raw) != rawBytes {
		return nil, record.Corruptf("a block does not decompress to its %d bytes", rawBytes)
	}
	return raw, nil
}

// appendSignature appends a magic and the format's version.
func appendSignature(b []byte, magic string) []byte {
	return binary.LittleEndian.AppendUint32(append(b, magic...), formatVersion)
}

// seal wraps content in an envelope. The envelope is the same in every version,
// so that a newer format can be told from damage.
func (c *codec) seal(magic string, content []byte) []byte {
	b := appendSignature(make([]byte, 8, envelopeBytes+len(content)), magic)
	b = c.pack(b[:envelopeBytes], content)
	binary.LittleEndian.PutUint32(b[16:], uint32(len(b)-envelopeBytes))
	binary.LittleEndian.PutUint32(b[20:], uint32(len(content)))
	binary.LittleEndian.PutUint64(b, xxh3.Hash(b[8:]))
	return b
}

// sealedBytes returns the length of the envelope that b starts with.
func sealedBytes(b []byte) int64 {
	if len(b) < envelopeBytes {
		return envelopeBytes
	}
	return envelopeBytes + int64(min(binary.LittleEndian.Uint32(b[16:]), maxBlockBytes))
}

// unseal returns a reader of the content of the envelope that b starts with.
func (c *codec) unseal(magic string, b []byte) (*record.Reader, error) {
	end := sealedBytes(b)
	if int64(len(b)) < end || binary.LittleEndian.Uint64(b) != xxh3.Hash(b[8:end]) || string(b[8:12]) != magic {
		return nil, record.Corruptf("its header is cut short or fails its checksum")
	}
	if version := binary.LittleEndian.Uint32(b[12:]); version != formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this build reads version %d: upgrade graftbox", version, formatVersion)
	}
	block, rawBytes := b[envelopeBytes:end], binary.LittleEndian.Uint32(b[20:])
	if !plausibleBlock(uint64(len(block)), uint64(rawBytes)) {
		return nil, record.Corruptf("its header states an impossible size")
	}
	content, err := c.unpack(block, int(rawBytes))
	r := record.NewReader(content)
	return &r, err
}
