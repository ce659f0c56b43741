package graftbox_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

func open(t *testing.T, opts graftbox.Options) *graftbox.Box {
	t.Helper()
	if opts.Dir == "" {
		opts.Dir = t.TempDir()
	}
	box, err := graftbox.Open(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = box.Close() })
	return box
}

func enqueue(ctx context.Context, t *testing.T, box *graftbox.Box, intent volume.Intent) {
	t.Helper()
	intent.Queue = "q"
	_, err := box.Outbox().Record(ctx, intent)
	require.NoError(t, err)
}

func TestBadOptionsAreRefusedBeforeAnythingIsCreated(t *testing.T) {
	closed := new(graftbox.Shared)
	require.NoError(t, closed.Close())
	home := t.TempDir()
	dir, remote := filepath.Join(home, "data"), "file://"+filepath.Join(home, "remote")
	for cause, opts := range map[string]graftbox.Options{
		"set Dir":             {Remote: remote},
		"directory is a URL":  {Dir: remote},
		"remote URL":          {Dir: dir, Remote: "ftp://user:hunter2@127.0.0.1/x"},
		"bus":                 {Dir: dir, Remote: remote, Bus: "amqp://user:hunter2@127.0.0.1"},
		"group":               {Dir: dir, Remote: remote, Group: "orders"},
		"durability":          {Dir: dir, Durability: 7},
		"CommitTimeout":       {Dir: dir, CommitTimeout: -1},
		"StallAfter":          {Dir: dir, StallAfter: -1},
		"MinRollupInterval":   {Dir: dir, Remote: remote, MinRollupInterval: -1},
		"Retention":           {Dir: dir, Remote: remote, Retention: -time.Hour},
		"takes nothing over":  {Dir: dir, Remote: remote, ReadOnly: true, Takeover: true},
		"unset NoFollow":      {Dir: dir, Remote: remote, NoFollow: true},
		"unset Detach":        {Dir: dir, Remote: remote, Detach: true},
		"no volume found":     {Dir: dir, MustExist: true},
		"has been closed":     {Dir: dir, Shared: closed},
		"negative CacheBytes": {Dir: dir, Shared: &graftbox.Shared{CacheBytes: -1}},
	} {
		_, err := graftbox.Open(t.Context(), opts)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "hunter2")
		left, err := os.ReadDir(home)
		require.NoError(t, err)
		require.Empty(t, left, cause)
	}
}

type traceKey struct{}

type tracer struct{}

func (tracer) Inject(ctx context.Context) map[string]string {
	if trace, ok := ctx.Value(traceKey{}).(string); ok {
		return map[string]string{"traceparent": trace}
	}
	return nil
}

func (tracer) Extract(ctx context.Context, headers map[string]string) context.Context {
	return context.WithValue(ctx, traceKey{}, headers["traceparent"])
}

func TestATraceReachesItsHandlerOnAnotherMachine(t *testing.T) {
	minio := testserver.MinIO(t)
	minio.Setenv(t)
	opts := graftbox.Options{Remote: minio.RemoteURL("orders"), Bus: testserver.Valkey(t).URL, Propagator: tracer{}}
	first := open(t, opts)
	traced := context.WithValue(t.Context(), traceKey{}, "from the context")
	enqueue(traced, t, first, volume.Intent{})
	enqueue(traced, t, first, volume.Intent{Headers: map[string]string{"traceparent": "its own"}})
	enqueue(t.Context(), t, first, volume.Intent{})
	require.NoError(t, first.Close())

	var traces []any
	require.NoError(t, open(t, opts).Drain(t.Context(), "q", func(ctx context.Context, _ worker.Job) error {
		traces = append(traces, ctx.Value(traceKey{}))
		return nil
	}, worker.Concurrency(1)))
	require.Equal(t, []any{"from the context", "its own", ""}, traces)
}

func TestAFencedBoxSaysSoEverywhere(t *testing.T) {
	remote := "file://" + t.TempDir()
	old := open(t, graftbox.Options{Remote: remote})
	worked := make(chan error, 1)
	go func() { worked <- old.Work(t.Context(), "q", func(context.Context, worker.Job) error { return nil }) }()
	_, err := graftbox.Open(t.Context(), graftbox.Options{Dir: t.TempDir(), Remote: remote})
	require.ErrorIs(t, err, volume.ErrLocked)
	open(t, graftbox.Options{Remote: remote, Takeover: true})

	_, err = old.Outbox().Record(t.Context(), volume.Intent{Queue: "q"})
	require.ErrorIs(t, err, volume.ErrFenced)
	<-old.Done()
	status, _ := old.Status(t.Context())
	for _, err := range []error{old.Err(), old.Health(), status.Err, <-worked} {
		require.ErrorIs(t, err, volume.ErrFenced)
	}
}

func TestCloseLetsAHandlerFinishAndLeavesNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	opts := graftbox.Options{Dir: t.TempDir(), Remote: "file://" + t.TempDir()}
	box := open(t, opts)
	enqueue(t.Context(), t, box, volume.Intent{})
	running, worked := make(chan struct{}), make(chan error, 1)
	go func() {
		worked <- box.Work(t.Context(), "q", func(context.Context, worker.Job) error {
			close(running)
			time.Sleep(100 * time.Millisecond)
			return nil
		})
	}()
	<-running
	require.NoError(t, box.Close())
	require.NoError(t, box.Close())
	require.ErrorIs(t, <-worked, volume.ErrClosed)
	require.NoFileExists(t, filepath.Join(opts.Dir, "control.sock"))

	opts.Dir = t.TempDir()
	successor := open(t, opts)
	require.Zero(t, successor.Volume().Queue("q").Ready)
	require.NoError(t, successor.Close())
}

func TestHealthFailsOnceJobsHaveWaitedWithNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := open(t, graftbox.Options{NoControlSocket: true, StallAfter: time.Minute})
		enqueue(t.Context(), t, box, volume.Intent{})
		time.Sleep(50 * time.Second)
		require.NoError(t, box.Health())
		time.Sleep(20 * time.Second)
		require.ErrorContains(t, box.Health(), "no worker")
		status, err := box.Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, 70*time.Second, status.Queues[0].OldestAge)
	})
}

func TestManyIdleBoxesAreCheapAndShareOneWorker(t *testing.T) {
	boxes := 40
	if testserver.Torture() {
		boxes = 500
	}
	used := func() (bytes int) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc + stats.StackInuse)
	}
	shared, home := new(graftbox.Shared), t.TempDir()
	before, goroutines := used(), runtime.NumGoroutine()
	var last *graftbox.Box
	for i := range boxes {
		last = open(t, graftbox.Options{Dir: filepath.Join(home, fmt.Sprint(i)), Shared: shared})
		enqueue(t.Context(), t, last, volume.Intent{})
	}
	each := (used() - before) / boxes
	t.Logf("%d KiB and %d goroutines for each of %d boxes", each>>10, (runtime.NumGoroutine()-goroutines)/boxes, boxes)
	require.Less(t, each, 1<<20)

	b, err := shared.Bus("")
	require.NoError(t, err)
	require.NoError(t, shared.Close()) // the boxes keep it alive
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	groups := map[string]bool{}
	require.NoError(t, worker.Run(ctx, b, "q", func(_ context.Context, job worker.Job) error {
		if groups[job.Group.String()] = true; len(groups) == boxes {
			stop()
		}
		return nil
	}, worker.Concurrency(1)))
	require.Len(t, groups, boxes)
	enqueue(t.Context(), t, last, volume.Intent{})
}
