package worker_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/require"
)

const patience, poll = time.Minute, 5 * time.Millisecond

func openBus(t *testing.T, url string) bus.Bus {
	b, err := bus.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

func TestOrderHoldsAcrossClientsOfOneValkey(t *testing.T) {
	t.Parallel()
	url := testserver.Valkey(t).URL
	checkOrder(t, newLane(t, openBus(t, url)), openBus(t, url), openBus(t, url), openBus(t, url))
}

// blackHole is a proxy that can swallow the replies to waiting reads, and to nothing else.
type blackHole struct {
	net.Listener
	on atomic.Bool
}

func newBlackHole(t *testing.T, target string) *blackHole {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	h := &blackHole{Listener: listener}
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { h.serve(client, target) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return h
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (h *blackHole) serve(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	var blocking atomic.Bool
	go func() {
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			if blocking.Load() && h.on.Load() {
				return len(p), nil
			}
			return client.Write(p)
		}), server)
	}()
	_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
		if bytes.Contains(p, []byte("\r\nBLOCK\r\n")) {
			blocking.Store(true)
		}
		return server.Write(p)
	}), client)
}

func TestAWorkerWhoseReadHangsIsUnhealthyAndReconnects(t *testing.T) {
	t.Parallel()
	server := testserver.Valkey(t)
	l, hole := newLane(t, openBus(t, server.URL)), newBlackHole(t, server.Addr)
	var monitor worker.Monitor
	work(t, openBus(t, "valkey://"+hole.Addr().String()+"?read_timeout=1s"),
		func(context.Context, worker.Job) error { return nil }, worker.Observe(&monitor), worker.MaxAttempts(1))
	l.admit("")
	require.Eventually(t, func() bool { return monitor.Stats().Done == 1 }, patience, poll)

	hole.on.Store(true)
	l.admit("")
	require.Eventually(t, func() bool { return monitor.Health() != nil }, patience, poll)
	require.NoError(t, server.Client().Ping(t.Context()).Err())

	hole.on.Store(false)
	l.admit("")
	require.Eventually(t, func() bool { return monitor.Stats().Done == 3 && monitor.Health() == nil }, patience, poll)
	require.Zero(t, monitor.Stats().Dead, "the delivery that was swallowed used no attempt")
}

func TestIdleWorkersDoNotExhaustTheSharedClient(t *testing.T) {
	t.Parallel()
	b := openBus(t, testserver.Valkey(t).URL+"?pool_size=2")
	l := newLane(t, b)
	var done atomic.Int32
	for range 50 {
		work(t, b, func(context.Context, worker.Job) error {
			done.Add(1)
			return nil
		})
	}
	l.admit(make([]string, 100)...)
	require.Eventually(t, func() bool { return len(l.state().Reports) == 100 }, patience, poll)
	require.EqualValues(t, 100, done.Load())
}
