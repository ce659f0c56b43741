package volume

import (
	"context"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// promptShadow fences every commit as soon as it is synced.
type promptShadow struct {
	image   *Image // to restore, if any
	link    *Link
	stop    chan struct{}
	running sync.WaitGroup
}

func (s *promptShadow) RestoreIfMissing(ctx context.Context, link *Link) (bool, error) {
	if s.image == nil {
		return false, nil
	}
	return true, link.Replace(ctx, *s.image)
}

func (s *promptShadow) Start(_ context.Context, link *Link) error {
	s.link, s.stop = link, make(chan struct{})
	s.running.Go(func() {
		for {
			head, moved := link.Synced()
			link.Fenced(head)
			select {
			case <-moved:
			case <-s.stop:
				return
			}
		}
	})
	return nil
}

func (*promptShadow) Status() ShadowStatus { return ShadowStatus{} }

func (s *promptShadow) Stop(context.Context) error {
	close(s.stop)
	s.running.Wait()
	return nil
}

func TestACommitThatNobodyWaitsForIsNotAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := inMemory(vfs.NewMem())
		opts.Shadow = new(promptShadow)
		v := mustOpen(t, opts)
		_, err := v.Submit(background, Change{Intents: []Intent{{Queue: "q"}}})
		require.NoError(t, err)
		time.Sleep(DefaultCommitTimeout + 2*time.Second)
		require.NoError(t, v.Health())
		enqueue(t, v, Intent{Queue: "q"})
		require.Len(t, entries(t, v, "q", Ready), 2)
	})
}

func TestAShortCommitTimeoutCountsOnlyTheWaitForTheBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := inMemory(vfs.NewMem())
		opts.Shadow, opts.CommitTimeout = new(promptShadow), time.Second
		v := mustOpen(t, opts)
		_, err := v.Submit(background, Change{Intents: []Intent{{Queue: "q"}}})
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		for range 2 {
			_, err = v.Submit(background, Change{Intents: []Intent{{Queue: "q"}}})
			require.NoError(t, err)
		}
	})
}

type emptyBase struct{}

func (emptyBase) Read(context.Context, PageIdx) ([]byte, bool, error) { return nil, false, nil }

func (emptyBase) Scan(context.Context, PageIdx, PageIdx) iter.Seq2[record.Page, error] {
	return func(func(record.Page, error) bool) {}
}

func TestTheBaseIsInUseForAsLongAsANewSnapshotCouldReadIt(t *testing.T) {
	group, err := branded.Mint(groupBrand)
	require.NoError(t, err)
	shadow := &promptShadow{image: &Image{Group: group, Head: record.Head{LSN: 5, LastIntent: record.NoIntent}, Base: emptyBase{}, Descriptor: []byte("base")}}
	opts := inMemory(vfs.NewMem())
	opts.Shadow, opts.OnDemand = shadow, true
	v := mustOpen(t, opts)

	// The last batch of a hydration is written, and is not yet what snapshots read.
	v.storeMu.Lock()
	_, err = v.store.Write(func(b *store.Batch) { b.Hydrate(nil, MaxPageIdx) })
	between := shadow.link.BaseInUse()
	require.NoError(t, v.writeStore(func(*store.Batch) {}, nil))
	v.storeMu.Unlock()
	require.NoError(t, err)
	require.True(t, between)
	require.False(t, shadow.link.BaseInUse())
}
