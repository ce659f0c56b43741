package commitlog

import (
	"errors"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

// scanner reads one segment's frames in order.
type scanner struct {
	seg  *segment
	file disk.BlockFile
	at   position
	// limit ends the bytes that will not change. Nothing past it is buffered.
	limit int64

	window       []byte
	windowOffset int64
}

func newScanner(fsys disk.FS, seg *segment) (*scanner, error) {
	f, err := disk.OpenBlocks(fsys, seg.name, false)
	if err != nil {
		return nil, err
	}
	return &scanner{seg: seg, file: f, at: seg.start(), limit: seg.size}, nil
}

// read returns n bytes at offset, valid until the next call.
func (s *scanner) read(offset, n int64) ([]byte, error) {
	if offset < s.windowOffset || offset+n > s.windowOffset+int64(len(s.window)) {
		size := int(max(n, min(ioChunkBytes, s.limit-offset)))
		if cap(s.window) < size || cap(s.window) > max(size, 4*ioChunkBytes) {
			s.window = disk.Blocks(size)
		}
		s.window, s.windowOffset = s.window[:size], offset
		if _, err := s.file.ReadAt(s.window, offset); err != nil {
			s.window = s.window[:0]
			if errors.Is(err, io.EOF) {
				err = record.Corruptf("%s is cut short", s.seg.name)
			}
			return nil, err
		}
	}
	return s.window[offset-s.windowOffset:][:n], nil
}

// headerAt reports whether a frame of this segment starts at offset, whole or not.
func (s *scanner) headerAt(offset int64) (frameHeader, bool, error) {
	if offset+disk.BlockBytes > s.limit {
		return frameHeader{}, false, nil
	}
	block, err := s.read(offset, disk.BlockBytes)
	if err != nil {
		return frameHeader{}, false, err
	}
	h, ok := parseFrameHeader(block, s.seg.salt, offset)
	return h, ok, nil
}

// next steps over the frame at s.at and returns its payload, which is valid
// until the next call. It reports false if no good frame is there.
func (s *scanner) next() (h frameHeader, payload []byte, ok bool, err error) {
	h, ok, err = s.headerAt(s.at.offset)
	if !ok || h.prevSum != s.at.prevSum || s.at.offset+h.size() > s.limit {
		return h, nil, false, err
	}
	frame, err := s.read(s.at.offset, h.size())
	if err != nil {
		return h, nil, false, err
	}
	payload = frame[HeaderBytes:][:h.length]
	if xxh3.HashSeed(payload, s.seg.salt) != h.payloadSum {
		return h, nil, false, nil
	}
	s.at = s.at.after(h)
	return h, payload, true, nil
}

// frameFrom reports whether any frame starts at or after offset.
func (s *scanner) frameFrom(offset int64) (bool, error) {
	for ; offset < s.limit; offset += disk.BlockBytes {
		if _, found, err := s.headerAt(offset); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func (s *scanner) badFrame() error {
	return record.Corruptf("%s has a bad frame at offset %d, after commit %d", s.seg.name, s.at.offset, s.at.last)
}
