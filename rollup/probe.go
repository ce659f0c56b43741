package rollup

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
)

// ErrUnsafeStore means that the store does not honour conditional writes, so
// nothing would stop two writers from overwriting each other's commits.
var ErrUnsafeStore = errors.New("the store does not honour conditional writes")

const (
	probeObjects = 2
	probeRacers  = 4
)

// probe checks that the store can fence. Its objects are named like segments of
// the claim that is about to be made, so clean-up finds any that are left.
func (b *bucket) probe(ctx context.Context, claim slotNumber) error {
	nonce := record.NewNonce()
	keys := make([]string, probeObjects)
	group, groupCtx := errgroup.WithContext(ctx)
	for i := range keys {
		keys[i] = objectID{claim, uint64(i + 1), nonce}.key()
		group.Go(func() error { return b.probeObject(groupCtx, keys[i]) })
	}
	err := group.Wait()
	if err == nil || errors.Is(err, ErrUnsafeStore) {
		_ = b.client.Delete(ctx, keys) // a writer may work without the right to delete; clean-up reports that
	}
	return err
}

func (b *bucket) probeObject(ctx context.Context, key string) error {
	unsafe := func(finding string) error {
		return fmt.Errorf("%s: %w: %s; use a store that supports If-None-Match and If-Match on PUT, or open the volume read-only", b.client, ErrUnsafeStore, finding)
	}
	var winners atomic.Int32
	var race errgroup.Group
	for racer := range probeRacers {
		race.Go(func() error {
			won, err := succeeded(b.client.Create(ctx, key, []byte{byte(racer)}))
			if won {
				winners.Add(1)
			}
			return err
		})
	}
	if err := race.Wait(); err != nil {
		return err
	}
	for _, check := range []struct {
		condition remote.Condition
		finding   string
	}{
		{remote.Condition{Absent: true}, "it ignored If-None-Match and replaced an object"},
		{remote.Condition{Matches: `"00000000000000000000000000000000"`}, "it ignored If-Match and replaced an object"},
	} {
		if replaced, err := succeeded(b.client.Put(ctx, key, []byte("late"), check.condition)); err != nil {
			return err
		} else if replaced {
			return unsafe(check.finding)
		}
	}
	if n := winners.Load(); n != 1 {
		return unsafe(fmt.Sprintf("%d of %d racing writers created the same object", n, probeRacers))
	}
	return nil
}

// succeeded tells a conditional write that lost from one that failed.
func succeeded(err error) (bool, error) {
	if errors.Is(err, remote.ErrPrecondition) {
		return false, nil
	}
	return err == nil, err
}
