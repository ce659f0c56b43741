package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// deliveryShapes work a backlog down through Valkey, until every job is settled.
func deliveryShapes() (shapes []shape) {
	for _, k := range payloadKinds() {
		shapes = append(shapes, shape{name: "go-deliver-" + k.name, what: k.what, usual: k.usual, run: func(t *trial, n int) {
			s := openBoxOnValkey(t)
			s.record(k, n)
			s.drainCounted(n)
		}})
	}
	return append(shapes,
		shape{name: "go-deliver-queues-1", what: "queues, each with a worker", usual: 1, fixedSize: true, run: deliverToQueues},
		shape{name: "go-deliver-queues-100", what: "queues, each with a worker", usual: 100, fixedSize: true, memoryGrows: true, run: deliverToQueues},
		shape{name: "go-deliver-due", what: "jobs that have come due", usual: 100_000, run: deliverDue},
		shape{name: "go-ordered", what: "jobs of 1,000 names, in order", usual: 30_000, run: deliverOrdered(1000)},
		shape{name: "go-ordered-one-name", what: "jobs of one name, in order", usual: 3000, run: deliverOrdered(1)},
		shape{name: "go-handler-events", what: "jobs that each add to one page", usual: 20_000, run: handleOnce(plainJobs())},
		shape{name: "go-handler-versions", what: "versioned jobs that each add to one page", usual: 20_000, run: handleOnce(versionedJobs(1 << 30))},
		shape{name: "sql-handler", what: "jobs that each insert a row", usual: 5000, run: handleInSQL},
		shape{name: "cli-work", what: "jobs that each run a program", usual: 200, run: workByCommand},
	)
}

// counter is a handler that only counts.
type counter struct{ atomic.Int64 }

func (c *counter) handle(context.Context, worker.Job) error {
	c.Add(1)
	return nil
}

// drain measures working n jobs until they are settled.
func (s *boxStore) drain(n int, handler worker.Handler, options ...worker.Option) {
	s.t.costOf(n, func() { s.t.must(s.Drain(s.t.ctx, queueName, handler, options...)) })
	s.t.expect("unsettled jobs", s.unsettled(), 0)
}

func (s *boxStore) drainCounted(n int) {
	var handled counter
	s.drain(n, handled.handle)
	s.t.expect("jobs handled", int(handled.Load()), n)
}

func deliverToQueues(t *trial, queues int) {
	s, n := openBoxOnValkey(t), t.scaled(200_000)
	s.record(jobsInQueues(queues), n)
	var handled counter
	t.costOf(n, func() {
		t.spread(queues, queues, func(i int) error { return s.Drain(t.ctx, queueNumber(i), handled.handle) })
	})
	t.expect("jobs handled", int(handled.Load()), n)
}

// deliverDue starts once every due time has passed, with none of the jobs yet requeued.
func deliverDue(t *trial, n int) {
	const window = 100 * time.Millisecond
	options := graftbox.Options{Dir: t.TempDir(), Bus: testserver.Valkey(t).URL, ManualDrain: true}
	s := t.open(options)
	var last time.Time
	s.record(plainJobsWith("due", "", func(in *volume.Intent, i int) {
		last = time.Now().Add(2 * window)
		dueJobs(last.Add(-window), window).adorn(in, i)
	}), n)
	s.close()
	time.Sleep(time.Until(last))
	options.ManualDrain = false
	t.open(options).drainCounted(n)
}

func deliverOrdered(names int) func(*trial, int) {
	return func(t *trial, n int) {
		s := openBoxOnValkey(t)
		s.record(plainJobsWith("named", "", func(in *volume.Intent, i int) { in.Name = fmt.Sprint("name-", i%names) }), n)
		var mu sync.Mutex
		last, inOrder := map[string]volume.LSN{}, 0
		s.drain(n, func(_ context.Context, job worker.Job) error {
			mu.Lock()
			defer mu.Unlock()
			if job.LSN > last[job.Name] {
				last[job.Name], inOrder = job.LSN, inOrder+1
			}
			return nil
		}, worker.Ordered())
		t.expect("jobs handled in order", inOrder, n)
	}
}

func handleOnce(k jobKind) func(*trial, int) {
	return func(t *trial, n int) {
		s := openBoxOnValkey(t)
		t.must(s.writer()(&write{body: make([]byte, 8)}))
		s.record(k, n)
		s.drain(n, s.Outbox().Handler(func(_ context.Context, tx *volume.Tx, _ worker.Job) error {
			page, err := tx.Read(0)
			if err != nil {
				return err
			}
			increment(page)
			return tx.Write(0, page)
		}))
		page, err := s.reader()(nil, 0)
		t.must(err)
		t.expect("effects", pageNumber(page), n)
	}
}

// shareOneWorker commits to the volumes in turn, while one worker serves all their lanes.
func shareOneWorker(t *trial, volumes int) {
	boxes, n, k := openMany(t, volumes, testserver.Valkey(t).URL), t.scaled(20_000), plainJobs()
	var handled counter
	t.background(func(ctx context.Context) error { return worker.Run(ctx, boxes[0].Bus(), queueName, handled.handle) })
	t.costOf(n, func() {
		// One commit at a time for each volume, since commits to different volumes cannot share a sync.
		t.spread(n, min(volumes, 64), func(i int) error { return boxes[i%volumes].recordOne(k.job(i)) })
		for _, s := range boxes {
			t.await("the jobs to be settled", func() bool { return s.unsettled() == 0 })
		}
	})
	t.expect("jobs handled", int(handled.Load()), n)
}
