package main

import (
	"context"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// upkeepShapes go over all that a volume holds.
func upkeepShapes() []shape {
	onPages := func(name string, work func(s *boxStore, n int)) shape {
		return shape{name: name, what: "pages of 4 KiB", per: "page", usual: 10_000, run: func(t *trial, n int) {
			s := openBox(t, 1)
			s.fill(n, noisePage)
			work(s, n)
		}}
	}
	onBacklog := func(name string, work func(s *boxStore, n int)) shape {
		return shape{name: name, what: "jobs waiting", usual: 100_000, run: func(t *trial, n int) {
			s := t.open(graftbox.Options{Bus: testserver.Valkey(t).URL, ManualDrain: true})
			s.record(plainJobs(), n)
			s.reopen()
			work(s, n)
		}}
	}
	onRows := func(name string, run func(*trial, int)) shape {
		return shape{name: name, what: "rows of 200 bytes", per: "row", usual: 100_000, run: run}
	}
	return []shape{
		onPages("go-scan", func(s *boxStore, n int) { s.t.costOf(n, func() { s.scanPages(n, noisePage) }) }),
		// The larger volume does not fit the cache, so some of the growth is the job's own.
		onPages("go-read", readAtRandom),
		onPages("go-verify", verifyInGo),
		onPages("cli-verify", verifyByCommand),
		onBacklog("go-list", func(s *boxStore, n int) { s.t.costOf(n, func() { s.t.expect("jobs", s.listJobs(), n) }) }),
		onBacklog("cli-list", listByCommand),
		onBacklog("go-replay", replay),
		{name: "go-compact", what: "covered jobs", usual: 100_000, run: compact},
		onRows("sql-scan", scanInSQL),
		onRows("cli-scan", scanByCommand),
		onRows("sql-import", importInGo),
		onRows("cli-import", importByCommand),
		onRows("sql-export", exportInGo),
		onRows("cli-export", exportByCommand),
	}
}

func readAtRandom(s *boxStore, n int) {
	read, random := checkedReader(s), newSource(0)
	s.t.costOf(n, func() { s.t.spread(n, 1, func(int) error { return read(random.intN(n)) }) })
}

func verifyInGo(s *boxStore, n int) {
	s.t.costOf(n, func() {
		verified, err := s.Volume().Verify(s.t.ctx, nil)
		s.t.must(err)
		s.t.expect("pages verified", int(verified.Pages), n)
	})
}

// replay offers the bus one window of the backlog, so its cost for each waiting job should fall.
func replay(s *boxStore, n int) {
	s.t.costOf(n, func() {
		result, err := s.Outbox().Replay(s.t.ctx)
		s.t.must(err)
		if result.Replayed == 0 {
			s.t.Fatalf("nothing was replayed")
		}
	})
}

// compact retires jobs that were recorded after a newer version of their names was applied.
func compact(t *trial, n int) {
	names := max(1, n/100)
	s, k := openBox(t, 1), versionedJobs(names)
	s.record(plainJobsWith("newest", "", func(in *volume.Intent, i int) { k.adorn(in, n+i) }), names)
	t.must(s.Drain(t.ctx, queueName, s.Outbox().Handler(func(context.Context, *volume.Tx, worker.Job) error { return nil })))
	s.options.ManualDrain = true
	s.reopen()
	s.record(k, n)
	t.costOf(n, func() {
		retired, err := s.Outbox().Compact(t.ctx)
		t.must(err)
		t.expect("jobs retired", retired, n)
	})
}
