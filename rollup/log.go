package rollup

import (
	"context"
	"errors"
	"io"
	"iter"
	"math"

	"github.com/graftbox/graftbox/internal/record"
)

// maxRestarts bounds how often a reader starts over because clean-up overtook it.
const maxRestarts = 20

// untilNotOvertaken runs read again for as long as clean-up gets in its way.
func untilNotOvertaken[T any](read func() (T, error)) (result T, err error) {
	for range maxRestarts {
		if result, err = read(); !errors.Is(err, errOvertaken) {
			break
		}
	}
	return result, err
}

// lastSlot returns the newest slot's number, or zero, in one request.
func (b *bucket) lastSlot(ctx context.Context) (slotNumber, error) {
	const pageSize = 4
	for entry, err := range b.client.List(ctx, slotPrefix, "", pageSize) {
		if err != nil {
			return 0, err
		}
		if id, ok := parseKey(entry.Key); ok {
			return id.slot, nil
		}
	}
	return 0, nil
}

// slots yields count slots, starting at first and moving by step, which is 1 or -1.
func (b *bucket) slots(ctx context.Context, first slotNumber, count uint64, step int64) iter.Seq2[*slot, error] {
	return prefetch(ctx, parallelReads, math.MaxInt64, func() (fetch[*slot], error) {
		if count == 0 {
			return fetch[*slot]{}, io.EOF
		}
		number := first
		first, count = first+slotNumber(step), count-1
		return fetch[*slot]{run: func(ctx context.Context) (*slot, error) { return b.readSlot(ctx, number) }}, nil
	}).all()
}

// slotsBetween yields the slots first to last.
func (b *bucket) slotsBetween(ctx context.Context, first, last slotNumber) iter.Seq2[*slot, error] {
	return b.slots(ctx, first, uint64(max(last+1, first)-first), 1)
}

// lastContent returns the newest slot at or before number that is no claim.
// Before the first there stands an empty slot 0.
func (b *bucket) lastContent(ctx context.Context, number slotNumber) (s *slot, claims []*slot, err error) {
	for ; number > 0; number-- {
		if s, err = b.readSlot(ctx, number); err != nil || s.kind != kindClaim {
			return s, claims, err
		}
		claims = append(claims, s)
	}
	return &slot{}, claims, nil
}

// load returns the state at the newest slot.
func (b *bucket) load(ctx context.Context) (*state, error) {
	return untilNotOvertaken(func() (*state, error) {
		last, err := b.lastSlot(ctx)
		if err != nil {
			return nil, err
		}
		st, err := b.loadAt(ctx, last)
		if errors.Is(err, errOvertaken) {
			// A boundary can pass the newest checkpoint only once there is a newer one.
			if now, listErr := b.lastSlot(ctx); listErr == nil && now == last {
				return nil, record.Corruptf("%s: the slots after %d, which its boundary names, are missing", b.client, last)
			}
		}
		return st, err
	})
}

// loadAt returns the state at a slot, from the checkpoint before it. Its cost
// follows the length of the tail, not of the log.
func (b *bucket) loadAt(ctx context.Context, number slotNumber) (*state, error) {
	content, claims, err := b.lastContent(ctx, number)
	if err != nil {
		return nil, b.confirm(ctx, number-slotNumber(len(claims)), err)
	}
	first := max(content.base, 1)
	st := &state{}
	add := func(s *slot) {
		if s.number == content.base {
			st = stateBefore(s)
		}
		st, err = st.next(s)
	}
	if content.number > 0 {
		for s, readErr := range b.slotsBetween(ctx, first, content.number-1) {
			if err = readErr; err == nil {
				add(s)
			}
			if err != nil {
				return nil, b.confirm(ctx, first, err)
			}
		}
		add(content)
	}
	for i := len(claims) - 1; i >= 0 && err == nil; i-- {
		add(claims[i])
	}
	return st, b.confirm(ctx, content.base, err)
}

// search returns the last slot, from the boundary to st, whose head is accepted,
// or zero. Heads that are accepted must come before those that are not.
func (b *bucket) search(ctx context.Context, st *state, accept func(record.Head) bool) (slotNumber, error) {
	if accept(st.head) {
		return st.slot, nil
	}
	boundary, err := b.boundary(ctx)
	if err != nil {
		return 0, err
	}
	var found slotNumber
	for low, high := max(boundary, 1), st.slot; low < high; {
		middle := low + (high-low)/2
		s, _, err := b.lastContent(ctx, middle)
		if err != nil {
			return 0, b.confirm(ctx, boundary, err)
		}
		switch {
		case s.base == 0: // before the volume began
			low = middle + 1
		case accept(s.head):
			found, low = middle, middle+1
		default:
			high = middle
		}
	}
	return found, b.confirm(ctx, boundary, nil)
}
