package store

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/graftbox/graftbox/internal/record"
)

const formatVersion = 1

// State is what a checkpoint says about itself.
type State struct {
	Head record.Head
	// Base describes the bucket's copy of the pages that are not here yet. It is
	// nil once they all are.
	Base []byte
	// Hydrated is the first page that may still be missing, while there is a Base.
	Hydrated record.PageIdx
}

// NeedsBase reports whether a page that the store lacks may be in the bucket.
func (s *State) NeedsBase(idx record.PageIdx) bool { return s.Base != nil && idx >= s.Hydrated }

// meta is the value of metaKey.
type meta struct {
	State
	sweptTo  string // the mark at which the search for expired ones goes on
	lastFile fileID
	files    map[fileID]fileUse
}

// fileUse is how much of a body file is written, and how much of that is pointed to.
type fileUse struct{ size, live int64 }

func (m *meta) clone() meta {
	next := *m
	next.files = maps.Clone(m.files)
	return next
}

func (m *meta) bodyBytes() (total fileUse) {
	for _, use := range m.files {
		total.size += use.size
		total.live += use.live
	}
	return total
}

func (m *meta) encode() []byte {
	b := m.Head.Append(binary.AppendUvarint(nil, formatVersion))
	b = binary.AppendUvarint(record.AppendBytes(b, m.Base), uint64(m.Hydrated))
	b = binary.AppendUvarint(record.AppendBytes(b, m.sweptTo), uint64(m.lastFile))
	b = binary.AppendUvarint(b, uint64(len(m.files)))
	for _, id := range slices.Sorted(maps.Keys(m.files)) {
		b = binary.AppendUvarint(b, uint64(id))
		b = binary.AppendVarint(binary.AppendVarint(b, m.files[id].size), m.files[id].live)
	}
	return b
}

func decodeMeta(b []byte) (meta, error) {
	r := record.NewReader(b)
	if version := r.Uvarint(); version != formatVersion {
		return meta{}, fmt.Errorf("the checkpoint has format %d, and this graftbox reads format %d: upgrade graftbox", version, formatVersion)
	}
	m := meta{State: State{Head: record.ReadHead(&r)}, files: map[fileID]fileUse{}}
	if base := r.Bytes(); len(base) > 0 {
		m.Base = slices.Clone(base)
	}
	m.Hydrated, m.sweptTo, m.lastFile = record.PageIdx(r.Uvarint()), string(r.Bytes()), fileID(r.Uvarint())
	for range r.Count(3) {
		id := fileID(r.Uvarint())
		m.files[id] = fileUse{size: r.Varint(), live: r.Varint()}
	}
	return m, r.Finish("checkpoint header")
}
