package commitlog

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

const (
	segmentMagic   = "GBOXLOG\n"
	segmentVersion = 1
	segmentSuffix  = ".log"
	// segmentOverhead is the header block, and the last block, which is kept for the closing frame.
	segmentOverhead = 2 * disk.BlockBytes
	minSegmentBytes = 64 << 10
	ioChunkBytes    = 1 << 20
)

// segment is one use of a segment file. Recycling the file makes a new segment.
// The name says nothing of the order, so that recycling needs no rename.
type segment struct {
	name    string
	size    int64
	seq     uint64
	salt    uint64
	first   record.LSN // the commit that its first frame starts with
	prevSum uint64     // of the frame that points to it
}

func (s *segment) start() position {
	return position{offset: disk.BlockBytes, prevSum: s.prevSum, last: s.first - 1}
}

func (s *segment) header() []byte {
	block := disk.Blocks(disk.BlockBytes)
	b := append(block[:0], segmentMagic...)
	for _, field := range [...]uint64{segmentVersion, uint64(s.size), s.seq, s.salt, uint64(s.first), s.prevSum} {
		b = binary.LittleEndian.AppendUint64(b, field)
	}
	binary.LittleEndian.PutUint64(block[len(b):], xxh3.Hash(b))
	return block
}

// parseSegment returns nil for a block that is no segment header, as in a file
// whose creation was cut short.
func parseSegment(name string, block []byte) (*segment, error) {
	r := record.NewReader(block)
	magic, version := r.Take(uint64(len(segmentMagic))), r.Uint64()
	s := &segment{name: name, size: int64(r.Uint64()), seq: r.Uint64(), salt: r.Uint64(), first: record.LSN(r.Uint64()), prevSum: r.Uint64()}
	covered := block[:len(block)-len(r.Rest())]
	if r.Uint64() != xxh3.Hash(covered) || !bytes.Equal(magic, []byte(segmentMagic)) || s.first == 0 {
		return nil, nil
	}
	if version != segmentVersion {
		return nil, fmt.Errorf("%s has log format %d, and this graftbox reads format %d: upgrade graftbox", name, version, segmentVersion)
	}
	return s, nil
}

func readSegment(fsys disk.FS, name string) (*segment, error) {
	f, err := disk.OpenBlocks(fsys, name, false)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	block := disk.Blocks(disk.BlockBytes)
	if _, err := f.ReadAt(block, 0); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parseSegment(name, block)
}

// activate gives the file a new salt and header, and returns it open for
// appends. A fresh file is first written in full.
func (s *segment) activate(fsys disk.FS, fresh bool) (disk.BlockFile, error) {
	var salt [8]byte
	rand.Read(salt[:])
	s.salt = binary.LittleEndian.Uint64(salt[:])

	f, err := disk.OpenBlocks(fsys, s.name, true)
	if err != nil {
		return nil, err
	}
	if fresh {
		err = s.fill(fsys, f)
	}
	if err == nil {
		_, err = f.WriteAt(s.header(), 0)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (s *segment) fill(fsys disk.FS, f disk.BlockFile) error {
	zeros := disk.Blocks(int(min(s.size, 4*ioChunkBytes)))
	for offset := int64(0); offset < s.size; offset += int64(len(zeros)) {
		if _, err := f.WriteAt(zeros[:min(int64(len(zeros)), s.size-offset)], offset); err != nil {
			return err
		}
	}
	return disk.SyncDir(fsys, fsys.PathDir(s.name))
}
