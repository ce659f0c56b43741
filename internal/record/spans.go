package record

import "sort"

// Span is the LSNs in (After, Last].
type Span struct{ After, Last LSN }

// Spans is a set of LSNs: sorted spans that neither overlap nor touch. A Spans
// is never changed once it is shared.
type Spans []Span

// Covers reports whether the set holds all of (after, last].
func (s Spans) Covers(after, last LSN) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i].Last >= last })
	return i < len(s) && s[i].After <= after
}

// Contains reports whether the set holds lsn.
func (s Spans) Contains(lsn LSN) bool { return lsn > 0 && s.Covers(lsn-1, lsn) }

// Floor returns the LSN up to which the set holds the whole reserved range.
func (s Spans) Floor() LSN {
	if len(s) == 0 || s[0].After > NoIntent {
		return NoIntent
	}
	return s[0].Last
}

// Extend adds a span that starts no earlier than any in s. It writes to s, so
// it is only for building a set.
func (s Spans) Extend(span Span) Spans {
	if n := len(s); n > 0 && span.After <= s[n-1].Last {
		s[n-1].Last = max(s[n-1].Last, span.Last)
		return s
	}
	return append(s, span)
}

// Union returns the LSNs that are in either set.
func (s Spans) Union(other Spans) Spans {
	if len(other) == 0 {
		return s
	}
	if len(s) == 0 {
		return other
	}
	union := make(Spans, 0, len(s)+len(other))
	for len(s)+len(other) > 0 {
		if len(s) == 0 || len(other) > 0 && other[0].After < s[0].After {
			s, other = other, s
		}
		union, s = union.Extend(s[0]), s[1:]
	}
	return union
}
