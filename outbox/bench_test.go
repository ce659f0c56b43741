package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// onEachBus runs a benchmark on a volume on disk. These are for profiling the drain.
func onEachBus(b *testing.B, run func(*testing.B, *volume.Volume, *outbox.Outbox)) {
	for _, name := range []string{"valkey", "memory"} {
		b.Run(name, func(b *testing.B) {
			url := ""
			if name == "valkey" {
				url = testserver.Valkey(b).URL
			}
			vol, err := volume.Open(b.Context(), volume.Options{Dir: b.TempDir()})
			require.NoError(b, err)
			defer vol.Close()
			ob, err := outbox.Open(vol, openBus(b, url), outbox.Options{})
			require.NoError(b, err)
			defer func() { require.NoError(b, ob.Shutdown(context.Background())) }()
			b.ReportAllocs()
			b.ResetTimer()
			run(b, vol, ob)
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
		})
	}
}

func recordFrom64Writers(b *testing.B, ob *outbox.Outbox, queues ...string) {
	var next atomic.Int64
	var writers sync.WaitGroup
	for range 64 {
		writers.Go(func() {
			payload := make([]byte, 50)
			for n := next.Add(1); n <= int64(b.N); n = next.Add(1) {
				if _, err := ob.Record(b.Context(), volume.Intent{Queue: queues[int(n)%len(queues)], Payload: payload}); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
}

func BenchmarkCommitToSettled(b *testing.B) {
	onEachBus(b, func(b *testing.B, vol *volume.Volume, ob *outbox.Outbox) {
		go func() { _ = ob.Work(b.Context(), queue, succeed) }()
		recordFrom64Writers(b, ob, queue)
		for vol.Queue(queue).Ready > 0 {
			time.Sleep(time.Millisecond)
		}
	})
}

func BenchmarkCommitWithNoWorker(b *testing.B) {
	for _, n := range []int{1, 1000} {
		queues := make([]string, n)
		for i := range queues {
			queues[i] = fmt.Sprint(queue, i)
		}
		b.Run(fmt.Sprint(n, "-queues"), func(b *testing.B) {
			onEachBus(b, func(b *testing.B, _ *volume.Volume, ob *outbox.Outbox) { recordFrom64Writers(b, ob, queues...) })
		})
	}
}

func BenchmarkOrderedBacklog(b *testing.B) {
	onEachBus(b, func(b *testing.B, _ *volume.Volume, ob *outbox.Outbox) {
		intents := make([]volume.Intent, b.N)
		for i := range intents {
			intents[i] = volume.Intent{Queue: queue, Name: fmt.Sprint(i % 100)}
		}
		for batch := range slices.Chunk(intents, 1000) {
			_, err := ob.RecordMany(b.Context(), batch)
			require.NoError(b, err)
		}
		require.NoError(b, ob.Drain(b.Context(), queue, succeed, worker.Ordered()))
	})
}

func BenchmarkCommitToHandlerLatency(b *testing.B) {
	onEachBus(b, func(b *testing.B, _ *volume.Volume, ob *outbox.Outbox) {
		arrived := make(chan time.Time, 1)
		go func() {
			_ = ob.Work(b.Context(), queue, func(context.Context, worker.Job) error {
				arrived <- time.Now()
				return nil
			})
		}()
		latencies := make([]time.Duration, b.N)
		for i := range latencies {
			time.Sleep(2 * time.Millisecond)
			start := time.Now()
			_, err := ob.Record(b.Context(), volume.Intent{Queue: queue})
			assert.NoError(b, err)
			latencies[i] = (<-arrived).Sub(start)
		}
		slices.Sort(latencies)
		b.ReportMetric(float64(latencies[b.N/2].Microseconds()), "p50-µs")
	})
}
