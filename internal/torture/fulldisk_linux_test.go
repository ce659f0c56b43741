package torture

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// smallDisk is a real filesystem of 16 MiB with a bank on it.
type smallDisk struct {
	*testing.T
	*journal
	root string
	last transferID
}

func mountSmallDisk(t *testing.T) *smallDisk {
	root := t.TempDir()
	if err := unix.Mount("tmpfs", root, "tmpfs", 0, "size=16m,mode=0700"); err != nil {
		t.Skipf("cannot mount a tmpfs, which takes CAP_SYS_ADMIN: %v", err)
	}
	// Detached, because a store that failed inside Pebble keeps its files open.
	t.Cleanup(func() { require.NoError(t, unix.Unmount(root, unix.MNT_DETACH)) })
	return &smallDisk{T: t, journal: newJournal(), root: root}
}

func (d *smallDisk) open() (*graftbox.Box, error) {
	return graftbox.Open(d.Context(), graftbox.Options{Dir: filepath.Join(d.root, "bank")})
}

func (d *smallDisk) mustOpen() *graftbox.Box {
	box, err := d.open()
	require.NoError(d, err)
	d.Cleanup(func() { _ = box.Close() }) // it may have been stopped on purpose
	return box
}

func (d *smallDisk) transfer(box *graftbox.Box) error {
	d.last++
	_, err := d.last.commit(d.Context(), box.Volume())
	if err == nil {
		d.hear(saysFenced, d.last)
	} else if !errors.Is(err, volume.ErrOutcomeUnknown) {
		d.hear(saysRefused, d.last)
	}
	return err
}

// fill takes every free byte, as another program might.
func (d *smallDisk) fill() (free func()) {
	ballast := filepath.Join(d.root, "ballast")
	require.ErrorIs(d, os.WriteFile(ballast, make([]byte, 16<<20), 0o600), syscall.ENOSPC)
	return func() { require.NoError(d, os.Remove(ballast)) }
}

func TestABacklogThatFillsTheDiskIsRefusedAndCanBeDrained(t *testing.T) {
	d := mountSmallDisk(t)
	box := d.mustOpen()
	for round := range effort(1, 1, 5) {
		var err error
		for recorded := 0; err == nil; recorded++ {
			require.Less(t, recorded, 1000, "16 MiB cannot hold that much")
			payload := make([]byte, 64<<10)
			rand.Read(payload)
			if _, err = box.Outbox().Record(t.Context(), volume.Intent{Queue: "bulk", Payload: payload}); err == nil {
				err = d.transfer(box)
			}
		}
		require.ErrorIs(t, err, volume.ErrDiskFull)
		require.NotErrorIs(t, err, volume.ErrOutcomeUnknown)
		require.NoError(t, box.Err(), "the reserve keeps the volume running")
		if round == 0 {
			require.Greater(t, box.Volume().Queue("bulk").Bytes, int64(4<<20), "most of the disk was there to be used")
		}

		require.NoError(t, box.Drain(t.Context(), "bulk", func(context.Context, worker.Job) error { return nil }))
		require.Eventually(t, func() bool { return d.transfer(box) == nil }, patience, 20*time.Millisecond, "draining gives the space back")
		d.drainAndCheck(t, box)
	}
}

func TestADiskThatOthersFillLosesNothing(t *testing.T) {
	d := mountSmallDisk(t)
	dice := newDice(*firstSeed, 0)
	for range effort(2, 6, 100) {
		box := d.mustOpen()
		var refusal error
		var transfers sync.WaitGroup
		transfers.Go(func() {
			for refusal == nil {
				refusal = d.transfer(box)
			}
		})
		time.Sleep(dice.upTo(30 * time.Millisecond))
		free := d.fill()
		transfers.Wait()
		require.ErrorIs(t, refusal, volume.ErrDiskFull)
		if err := box.Close(); err != nil {
			require.ErrorIs(t, err, syscall.ENOSPC)
		}
		// With no room an opening may fail, but must say why, and do no harm.
		box, err := d.open()
		if err == nil {
			err = errors.Join(errorOf(audit(t.Context(), box.Volume())), box.Close())
		}
		if err != nil {
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.NotErrorIs(t, err, volume.ErrCorrupt)
			require.NotErrorIs(t, err, errBooks)
		}
		free()
	}
	d.drainAndCheck(t, d.mustOpen())
}
