package rollup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

const (
	// A busy writer starts each PUT the moment the last one ends, and can win
	// every race for the next slot. A claimant that keeps losing asks it to pause.
	lossesBeforeYield = 2
	yieldPause        = 2 * time.Second
	takeoverTimeout   = 2 * time.Minute
)

// claim makes this opening the remote's writer, starting from a state that was
// loaded earlier. It returns the state at its claim.
func (s *Shadow) claim(ctx context.Context, st *state) (claimed *state, err error) {
	for range maxRestarts {
		claimed, err = s.tryClaim(ctx, st)
		if !errors.Is(err, remote.ErrPrecondition) && !errors.Is(err, errOvertaken) {
			return claimed, err
		}
		if st, err = s.bucket.load(ctx); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: other writers keep claiming %s", volume.ErrLocked, s.bucket.client)
}

func (s *Shadow) tryClaim(ctx context.Context, st *state) (*state, error) {
	noted, err := s.checkLock(ctx, st)
	if err != nil {
		return nil, err
	}
	// Nobody is fenced for an opening that is going to be refused.
	if _, _, err := s.compareForWriting(st); err != nil {
		return nil, err
	}
	if store := s.bucket.client.Address(); noted.trusted != store || !st.hasVolume() {
		if err := s.bucket.probe(ctx, st.slot+1); errors.Is(err, ErrUnsafeStore) {
			return nil, s.bucket.confirmProbe(ctx, st.slot+1, err)
		} else if err != nil {
			return nil, err
		}
		noted.trusted = store
	}
	host, _ := os.Hostname() // only for people to read
	claim := &slot{number: st.slot + 1, kind: kindClaim, nonce: record.NewNonce(), time: time.Now().UnixNano(), host: host}
	if err := s.link.SetNote(s.bucket.codec.encodeNote(noted.withClaim(claim.nonce, st.holder))); err != nil {
		return nil, err
	}
	err = s.bucket.putClaim(ctx, claim)
	if errors.Is(err, remote.ErrPrecondition) && s.options.Takeover {
		if err := s.bucket.outrun(ctx, claim); err != nil {
			return nil, err
		}
		return s.bucket.loadAt(ctx, claim.number)
	}
	if err != nil {
		return nil, err
	}
	// The slot may have been free only because clean-up had freed it.
	claimed, err := st.next(claim)
	return claimed, s.bucket.confirm(ctx, st.base, err)
}

// confirmProbe discounts a failed probe if a later writer's clean-up may have
// deleted its objects under it.
func (b *bucket) confirmProbe(ctx context.Context, claim slotNumber, failure error) error {
	if err := b.confirm(ctx, claim, nil); errors.Is(err, errOvertaken) {
		return err
	}
	return failure
}

// checkLock refuses a remote that another directory holds, and returns this directory's note.
func (s *Shadow) checkLock(ctx context.Context, st *state) (note, error) {
	noted, err := s.bucket.codec.decodeNote(s.link.Note())
	if err != nil {
		return note{}, fmt.Errorf("the directory's note of its claims: %w", err)
	}
	if !st.held() || s.options.Takeover || slices.Contains(noted.claims, st.holder) {
		return noted, nil
	}
	holder, err := s.bucket.readHolder(ctx, st)
	if err != nil {
		return note{}, err
	}
	return note{}, fmt.Errorf("%w: %s was opened for writing on host %q at %s and has not been closed; stop that writer, or set Takeover to fence it",
		volume.ErrLocked, s.bucket.client, holder.Host, holder.Since.Format(time.RFC3339))
}

// Holder describes the opening that made a claim.
type Holder struct {
	Host  string    `json:"host"`
	Since time.Time `json:"since"` // by that host's clock
}

func (b *bucket) readHolder(ctx context.Context, st *state) (*Holder, error) {
	claim, err := b.readSlot(ctx, st.lastClaim())
	if errors.Is(err, remote.ErrNotFound) {
		err = record.Corruptf("a claim is missing: %v", err)
	}
	if err != nil {
		return nil, err
	}
	return &Holder{claim.host, time.Unix(0, claim.time).UTC()}, nil
}

func (b *bucket) putClaim(ctx context.Context, claim *slot) error {
	return b.client.Create(ctx, claim.number.key(), b.codec.encodeSlot(claim, nil))
}

// outrun moves claim to the end of a log that is growing, until it wins a slot.
func (b *bucket) outrun(ctx context.Context, claim *slot) error {
	started := time.Now()
	var asked time.Time
	for losses := 1; time.Since(started) < takeoverTimeout; losses++ {
		if losses >= lossesBeforeYield && time.Since(asked) > yieldPause {
			if err := b.client.Put(ctx, yieldKey, b.codec.encodePointer(claim.number), remote.Condition{}); err != nil {
				return err
			}
			asked = time.Now()
		}
		last, err := b.lastSlot(ctx)
		if err != nil {
			return err
		}
		claim.number = max(last, claim.number) + 1
		if err := b.putClaim(ctx, claim); !errors.Is(err, remote.ErrPrecondition) {
			return err
		}
	}
	return fmt.Errorf("%w: the writer of %s did not give way within %s; stop it, or try again", volume.ErrLocked, b.client, takeoverTimeout)
}
