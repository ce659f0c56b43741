package main

import (
	"os"
	"path/filepath"
	"time"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/volume"
)

const (
	firstRead  metric = "first_read_seconds"
	everything metric = "everything_seconds"
	// firstBoot follows the one kill that came after the whole history.
	firstBoot metric = "first_boot_seconds"
)

const (
	restoreBytes = 512 << 20
	// shortHistory names graftbox with a tenth of the subject's history.
	shortHistory = "tenth-history"
)

func recoveryRows() []row {
	history := func(run func(t *trial, commits int), commits int) []contender {
		return []contender{
			{name: subject, run: func(t *trial) { run(t, t.scaled(10*commits)) }},
			{name: shortHistory, run: func(t *trial) { run(t, t.scaled(commits)) }},
		}
	}
	sameSpeed := []target{versus(firstRead, 1.5, "a tenth of the history", shortHistory)}
	return []row{{
		number: 11, name: "restore", title: "Restore of 512 MiB", headline: everything, long: true,
		method: "An empty directory is restored from MinIO, with no delay, once for each round. Each page is half text and half zeros. " +
			"graftbox is timed to its first read and until Hydrate returns. Litestream can answer only once it has restored everything.",
		contenders: []contender{{name: subject, run: restoreBox}, {name: "litestream", run: restoreLitestream}},
		targets:    []target{versus(firstRead, 0.1, "Litestream", "litestream"), versus(everything, 0.5, "Litestream", "litestream")},
	}, {
		number: 12, name: "boot", title: "Boot after a kill, ten times the history", headline: firstRead, long: true,
		method: "A writer overwrites 8 MiB of pages in 25,000 commits (800 MiB), or in 2,500, and is killed. That boot depends on how long ago " +
			"the last checkpoint was, so the figure is the median of further boots, each after a writer that was killed 500 commits in.",
		contenders: history(bootAfterKill, 2500), targets: sameSpeed,
	}, {
		number: 12, name: "cold-open", title: "Cold open from the bucket, ten times the history", headline: firstRead, long: true,
		method: "One writer overwrites 8 MiB of pages in 3,000 replicated commits, or in 300. " +
			"Then an empty directory is opened for writing from MinIO, with no delay, and timed to its first read.",
		contenders: history(coldOpen, 300), targets: sameSpeed,
	}}
}

// stopwatch collects the times of something that a trial repeats, and notes their medians.
type stopwatch struct {
	t     *trial
	times map[metric][]float64
}

func (t *trial) stopwatch() stopwatch { return stopwatch{t, map[metric][]float64{}} }

func (w stopwatch) note(m metric, d time.Duration) {
	w.times[m] = append(w.times[m], d.Seconds())
	w.t.Sample[m] = median(w.times[m])
}

// openAndRead opens a box that was filled with so many pages, and times that up to its first read.
func (w stopwatch) openAndRead(m metric, options graftbox.Options, pages int, contents filler) *boxStore {
	start := time.Now()
	s := w.t.open(options)
	page, err := s.reader()(nil, pages/2)
	w.note(m, time.Since(start))
	w.t.must(err)
	if string(page) != string(contents(make([]byte, pageBytes), pages/2)) {
		w.t.must(wrongPage(pages / 2))
	}
	return s
}

// discard closes the box and deletes its directory.
func (s *boxStore) discard() {
	s.close()
	s.t.must(os.RemoveAll(s.options.Dir))
}

func restoreBox(t *trial) {
	options, pages, watch := graftbox.Options{Remote: startBucket(t).volumeURL()}, t.scaled(restoreBytes/pageBytes), t.stopwatch()
	s := t.open(options)
	s.writePages(pages, halfTextPage)
	s.discard()
	for range t.Rounds {
		watch.note(everything, t.measure(func() {
			s = watch.openAndRead(firstRead, options, pages, halfTextPage)
			t.must(s.Volume().Hydrate(t.ctx))
		}))
		s.scanPages(pages, halfTextPage)
		s.discard()
	}
}

func restoreLitestream(t *trial) {
	s, pages, watch := openLitestream(t, startBucket(t)), t.scaled(restoreBytes/pageBytes), t.stopwatch()
	s.fill(pages, halfTextPage)
	for range t.Rounds {
		var path string
		elapsed := t.measure(func() { path = s.restore() })
		watch.note(firstRead, elapsed)
		watch.note(everything, elapsed)
		restored := s.connect(path)
		t.expect("bytes", queryInt(t, restored, "SELECT sum(length(body)) FROM pages"), pages*pageBytes)
		t.must(restored.Close())
		t.must(os.RemoveAll(filepath.Dir(path)))
	}
}

func bootAfterKill(t *trial, commits int) {
	options, pages, watch := graftbox.Options{Dir: t.TempDir()}, t.scaled(historyPages), t.stopwatch()
	s := t.open(options)
	s.writePages(pages, noisePage)
	s.close()
	boot := func(m metric, commits int) {
		before := s.Volume().Status().LastIntent
		victim{Dir: options.Dir, Commits: commits}.writeAndKill(t)
		t.measure(func() { s = watch.openAndRead(m, options, pages, noisePage) })
		t.expect("new jobs", int(s.Volume().Status().LastIntent-max(before, volume.OutboxBase-1)), commits)
		s.scanPages(pages, noisePage)
		s.close()
	}
	boot(firstBoot, commits)
	for range 2*t.Rounds + 1 {
		boot(firstRead, t.scaled(500))
	}
}

func coldOpen(t *trial, commits int) {
	options, pages, watch := graftbox.Options{Remote: startBucket(t).volumeURL()}, t.scaled(historyPages), t.stopwatch()
	s := t.open(options)
	s.writePages(pages, noisePage)
	s.makeHistory(commits, 1)
	s.discard()
	head := s.Volume().Head()
	for range 2*t.Rounds + 1 {
		t.measure(func() { s = watch.openAndRead(firstRead, options, pages, noisePage) })
		t.expect("commits", int(s.Volume().Head()), int(head))
		s.scanPages(pages, noisePage)
		s.discard()
	}
}
