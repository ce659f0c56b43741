package occ

import (
	"cmp"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/record"
)

// Reads is what a commit depends on. Its zero value depends on nothing.
type Reads struct {
	pages, marks ranges
}

// Page adds a page, present or absent.
func (r *Reads) Page(idx record.PageIdx) { r.Pages(idx, idx) }

// Pages adds every page from first to last, inclusive.
func (r *Reads) Pages(first, last record.PageIdx) { r.pages.add(uint64(first), uint64(last)) }

// Mark adds a mark, present or absent.
func (r *Reads) Mark(key string) {
	hash := xxh3.HashString(key)
	r.marks.add(hash, hash)
}

// Prepare does the sorting that Check needs, so that a caller can keep it out of its lock.
func (r *Reads) Prepare() {
	r.pages.normalize()
	r.marks.normalize()
}

// Reset empties r and keeps its memory.
func (r *Reads) Reset() {
	r.pages = ranges{list: r.pages.list[:0]}
	r.marks = ranges{list: r.marks.list[:0]}
}

type keyRange struct{ first, last uint64 }

// ranges is a set of keys, of which list[:sorted] is ordered and disjoint.
type ranges struct {
	list   []keyRange
	sorted int
}

func (s *ranges) add(first, last uint64) {
	s.list = append(s.list, keyRange{first, last})
	// Rereading the same keys must not grow the set.
	if len(s.list) > 2*s.sorted+1024 {
		s.normalize()
	}
}

func (s *ranges) normalize() {
	if len(s.list) == s.sorted {
		return
	}
	slices.SortFunc(s.list, func(a, b keyRange) int { return cmp.Compare(a.first, b.first) })
	merged := s.list[:1]
	for _, next := range s.list[1:] {
		if top := &merged[len(merged)-1]; next.first <= top.last || next.first-1 == top.last {
			top.last = max(top.last, next.last)
		} else {
			merged = append(merged, next)
		}
	}
	s.list, s.sorted = merged, len(merged)
}

func (s *ranges) contains(key uint64) bool {
	i, _ := slices.BinarySearchFunc(s.list, key, func(r keyRange, key uint64) int { return cmp.Compare(r.last, key) })
	return i < len(s.list) && s.list[i].first <= key
}
