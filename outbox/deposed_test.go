package outbox_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

func TestAWriterDeposedWhileIdleLeavesItsSuccessorsJobsUndone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, shared := remote.NewMemory(), bus.NewMemory()
		open := func() *box {
			options := inMemory()
			options.Shadow = rollup.New(store, rollup.Options{Takeover: true})
			return openBox(t, shared, options, outbox.Options{})
		}
		deposed, successor := open(), open()
		ended := make(chan error, 1)
		go func() { ended <- deposed.Work(t.Context(), queue, deposed.Handler(count)) }()

		successor.recordEvents(1)
		pass(10 * time.Second)
		require.EqualValues(t, 1, successor.vol.Queue(queue).Ready, "the job was reported as done")
		require.Len(t, ended, 1, "the deposed writer goes on taking jobs")
		require.ErrorIs(t, <-ended, volume.ErrFenced)

		successor.drain(successor.Handler(count))
		require.Equal(t, 1, successor.counter(0))
	})
}
