package volume

import (
	"github.com/tidwall/btree"

	"github.com/graftbox/graftbox/internal/record"
)

// settledSet is a [record.Spans] that changes in place, so that a settlement costs
// the same however many unsettled jobs lie between the settled ones.
type settledSet struct {
	lastByAfter btree.Map[LSN, LSN]
}

// atOrBelow returns the last span whose After is at most lsn, or the zero Span.
func (s *settledSet) atOrBelow(lsn LSN) (span record.Span) {
	s.lastByAfter.Descend(lsn, func(after, last LSN) bool {
		span = record.Span{After: after, Last: last}
		return false
	})
	return span
}

func (s *settledSet) add(span record.Span) {
	for {
		met := s.atOrBelow(span.Last)
		if met.Last < span.After {
			break
		}
		span.Last = max(span.Last, met.Last)
		if met.After <= span.After {
			span.After = met.After
			break
		}
		s.lastByAfter.Delete(met.After)
	}
	s.lastByAfter.Set(span.After, span.Last)
}

// covers reports whether the set holds all of (after, last].
func (s *settledSet) covers(after, last LSN) bool { return s.atOrBelow(after).Last >= last }

func (s *settledSet) contains(lsn LSN) bool { return lsn > 0 && s.covers(lsn-1, lsn) }

// floor returns the LSN up to which the set holds the whole reserved range.
func (s *settledSet) floor() LSN { return max(s.atOrBelow(record.NoIntent).Last, record.NoIntent) }

// appendOverlapping appends the spans that hold some of (after, last].
func (s *settledSet) appendOverlapping(spans record.Spans, after, last LSN) record.Spans {
	s.lastByAfter.Ascend(s.atOrBelow(after).After, func(spanAfter, spanLast LSN) bool {
		if spanAfter < last && spanLast > after {
			spans = append(spans, record.Span{After: spanAfter, Last: spanLast})
		}
		return spanLast < last
	})
	return spans
}
