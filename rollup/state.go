package rollup

import (
	"slices"

	"github.com/graftbox/graftbox/internal/record"
)

// state is what the log adds up to at one slot. It is never changed, so
// background work can hold one without a lock. The zero value is an empty log.
type state struct {
	slot slotNumber
	base slotNumber // the newest checkpoint; 0 while the remote holds no volume
	time int64
	head record.Head

	holder   record.Nonce // of the last claim
	released bool

	checkpoint // with the claims and rollups that came after it
}

func (st *state) hasVolume() bool { return st.base != 0 }

// held reports whether the last opening may still be writing.
func (st *state) held() bool { return st.slot != 0 && !st.released }

func (st *state) lastClaim() slotNumber { return st.claims[len(st.claims)-1] }

// stateBefore returns just enough state for next to accept a checkpoint.
func stateBefore(s *slot) *state {
	if s.checkpoint == nil {
		return &state{}
	}
	return &state{slot: s.number - 1, holder: s.nonce}
}

// next returns the state after s, or reports that s cannot follow st.
func (st *state) next(s *slot) (*state, error) {
	next := *st
	next.slot = s.number
	if s.number != st.slot+1 {
		return nil, record.Corruptf("slot %d cannot follow slot %d", s.number, st.slot)
	}
	if s.kind == kindClaim {
		next.holder, next.released = s.nonce, false
		next.claims = append(slices.Clip(st.claims), s.number)
		return &next, nil
	}
	if !st.held() || s.nonce != st.holder {
		return nil, record.Corruptf("slot %d was written by an opening that did not hold the claim", s.number)
	}
	next.base, next.time, next.head, next.released = s.base, s.time, s.head, s.kind == kindRelease
	if s.checkpoint != nil {
		next.checkpoint = *s.checkpoint
	} else if s.base != st.base || s.priorLSN() != st.head.LSN {
		return nil, record.Corruptf("slot %d does not continue from LSN %d", s.number, st.head.LSN)
	}
	if s.rollup != nil {
		next.layers = append(slices.Clip(next.layers), s.rollup)
	}
	return &next, nil
}

// priorLSN is the head that the slot's rollup, if any, starts from.
func (s *slot) priorLSN() record.LSN {
	if s.rollup != nil {
		return s.rollup.first - 1
	}
	return s.head.LSN
}
