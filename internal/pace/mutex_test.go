package pace

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestHoldersOfAMutexTakeTurnsOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Mutex
		var holders sync.WaitGroup
		start := time.Now()
		for range 3 {
			holders.Go(func() {
				m.Lock()
				defer m.Unlock()
				time.Sleep(time.Hour)
			})
		}
		holders.Wait()
		require.Equal(t, 3*time.Hour, time.Since(start))
	})
}
