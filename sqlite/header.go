package sqlite

import (
	"encoding/binary"
	"fmt"

	"github.com/graftbox/graftbox/volume"
)

// The database lives in the pages from FirstPage to LastPage. An application
// may use all the others directly.
const (
	FirstPage volume.PageIdx = 1 << 63
	LastPage  volume.PageIdx = FirstPage + 1<<40
)

const (
	// blockBytes is how much of the file one volume page holds, whatever SQLite's page size.
	blockBytes = 4096
	// maxFileBytes is SQLite's own limit: 2^32 pages of 64 KiB.
	maxFileBytes = 1 << 48

	headerMagic   = "GBSQ"
	headerVersion = 1
	headerBytes   = len(headerMagic) + 1 + 1 + 8 + prefixBytes
)

// SQLite's file header, and the offsets in it that matter here (sqlite.org/fileformat2.html).
const (
	prefixBytes = 100

	writeVersionAt  = 18
	readVersionAt   = 19
	changeCounterAt = 24
	pageCountAt     = 28
	schemaCookieAt  = 40
	validForAt      = 92
)

// header is the page at FirstPage. It has the file's first bytes, because every
// transaction changes those and hardly any changes the rest of the first block.
type header struct {
	// importing says that the blocks are not a database yet.
	importing bool
	size      int64
	prefix    [prefixBytes]byte
}

func blockPage(block int64) volume.PageIdx { return FirstPage + 1 + volume.PageIdx(block) }

func blocksIn(size int64) int64 { return (size + blockBytes - 1) / blockBytes }

func (h *header) field(at int) uint32 { return binary.BigEndian.Uint32(h.prefix[at:]) }

func (h *header) setField(at int, value uint32) { binary.BigEndian.PutUint32(h.prefix[at:], value) }

func (h *header) append(b []byte) []byte {
	var state byte
	if h.importing {
		state = 1
	}
	b = append(append(b, headerMagic...), headerVersion, state)
	b = binary.BigEndian.AppendUint64(b, uint64(h.size))
	return append(b, h.prefix[:]...)
}

func decodeHeader(page []byte) (h header, err error) {
	const versionAt, stateAt, sizeAt = 4, 5, 6
	if len(page) <= versionAt || string(page[:versionAt]) != headerMagic {
		return h, fmt.Errorf("%w: page %d is not an SQL header; keep your own pages out of sqlite.FirstPage to sqlite.LastPage", volume.ErrCorrupt, FirstPage)
	}
	if version := page[versionAt]; version != headerVersion {
		return h, fmt.Errorf("the SQL database has format version %d, and this release reads %d: upgrade graftbox", version, headerVersion)
	}
	if len(page) != headerBytes || page[stateAt] > 1 || binary.BigEndian.Uint64(page[sizeAt:]) > maxFileBytes {
		return h, fmt.Errorf("%w: the SQL header in page %d is malformed", volume.ErrCorrupt, FirstPage)
	}
	return header{
		importing: page[stateAt] == 1,
		size:      int64(binary.BigEndian.Uint64(page[sizeAt:])),
		prefix:    [prefixBytes]byte(page[headerBytes-prefixBytes:]),
	}, nil
}
