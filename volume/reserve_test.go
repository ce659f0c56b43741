package volume

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
)

func TestDrainingAFullDiskGivesSpaceBackWithinSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := vfs.NewMem()
		v := mustOpen(t, inMemory(mem))
		_, err := v.Commit(background, Change{Intents: []Intent{{Queue: "bulk", Payload: make([]byte, MaxPayloadBytes)}}})
		require.NoError(t, err)
		time.Sleep(2 * idleAfter)
		require.Greater(t, v.Status().StoreBytes, int64(MaxPayloadBytes))

		mem.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: uint64(v.cfg.reserveBytes - 1)})
		_, err = v.Settle(background, []Settlement{entries(t, v, "bulk", Ready)[0].Settlement(Done)})
		require.NoError(t, err)
		time.Sleep(2 * keeperInterval)
		require.Less(t, v.Status().StoreBytes, int64(MaxPayloadBytes/2))
	})
}
