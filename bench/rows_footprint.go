package main

import (
	"slices"
	"time"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/rollup"
)

const (
	// baseMemory is what this program holds before it opens anything. It links every peer, so that is more than an application would.
	baseMemory metric = "of_which_the_benchmark_bytes"

	diskOverLive   metric = "disk_over_live"
	bucketOverLive metric = "bucket_over_live"
	logSize        metric = "log_bytes"
	lateGrowth     metric = "late_growth"
)

func footprintRows() []row {
	memory := func(name, title, method string, most float64, run func(*trial)) row {
		measured := func(t *trial) {
			t.measure(func() {})
			t.Sample[baseMemory] = t.Sample[peakMemory]
			t.measure(func() { run(t) })
		}
		return row{
			number: 14, name: name, title: title, method: method, headline: peakMemory, long: true,
			contenders: []contender{{name: subject, run: measured}}, targets: []target{limit(peakMemory, most)},
		}
	}
	return []row{
		memory("memory-backlog", "Memory, 10 million jobs waiting",
			"Peak resident memory while the jobs are committed in batches of 1,000, the volume is reopened, and every job is listed.", 256<<20, holdBacklog),
		memory("memory-pages", "Memory, a 4 GiB volume",
			"Peak resident memory while 4 KiB pages that do not compress are written, the volume is reopened, and every page is read.", 256<<20, holdPages),
		memory("memory-volumes", "Memory, 500 idle volumes",
			"Peak resident memory while 500 boxes that share one Shared are opened, each commits a page and a job, and all stand idle.", 1<<30, holdVolumes),
		{
			number: 15, name: "space", title: "Disk and bucket under endless overwrites", headline: diskOverLive, long: true,
			method: "64 writers overwrite 128 MiB of pages at random, eight times over, with a job in each commit, replicated to MinIO with no retention. " +
				"The figures are the peaks after the first third: the disk without the log, and the bucket, over the live data. " +
				"Late growth is the peak of disk and bucket together in the last third over that in the middle third.",
			contenders: []contender{{name: subject, run: overwriteEndlessly}},
			targets:    []target{limit(diskOverLive, 3), limit(bucketOverLive, 3), limit(lateGrowth, 1.25)},
		},
	}
}

func holdBacklog(t *trial) {
	const batch = 1000
	s, batches := openBox(t, 1), t.scaled(10_000_000/batch)
	w, data, commit := commits{batch: batch}.newWrite(), newSource(0), s.writer()
	for range batches {
		for _, payload := range w.payloads {
			data.text(payload)
		}
		t.must(commit(w))
	}
	s.reopen()
	t.expect("jobs", s.listJobs(), batches*batch)
}

func (s *boxStore) listJobs() (count int) {
	for _, err := range s.Outbox().Pending(s.t.ctx, queueName) {
		s.t.must(err)
		count++
	}
	return count
}

func holdPages(t *trial) {
	s, pages := openBox(t, 1), t.scaled(4<<30/pageBytes)
	s.fill(pages, noisePage)
	s.scanPages(pages, noisePage)
}

func holdVolumes(t *trial) {
	boxes := openMany(t, t.scaled(500), "")
	for _, s := range boxes {
		t.must(s.writer()(commits{batch: 1, pages: 1}.newWrite()))
	}
	time.Sleep(2 * t.Duration)
	for _, s := range boxes {
		t.expect("jobs", s.listJobs(), 1)
	}
}

func openMany(t *trial, n int, bus string) []*boxStore {
	shared, boxes := new(graftbox.Shared), make([]*boxStore, n)
	t.Cleanup(func() { t.must(shared.Close()) })
	for i := range boxes {
		boxes[i] = t.open(graftbox.Options{Shared: shared, Bus: bus})
	}
	return boxes
}

func overwriteEndlessly(t *trial) {
	const passes, samples, writers = 8, 60, 64
	b, pages := startBucket(t), t.scaled(128<<20/pageBytes)
	s := t.open(graftbox.Options{Remote: b.volumeURL(), Retention: rollup.NoRetention})
	s.writePages(pages, noisePage)
	s.work(func([]byte) {})

	// A writer takes each sample, so the others go on and upkeep gets no pause to catch up in.
	var disk, log, stored, total [samples]int64
	every := max(1, passes*pages/historyPagesPerCommit/samples)
	t.measure(func() {
		t.spread(samples*every, writers, func(i int) (err error) {
			if at := i / every; i%every == 0 {
				used := diskUsage(s.options.Dir)
				log[at] = s.Volume().Status().LogBytes
				if _, stored[at], err = b.usage(t.ctx); err != nil {
					return err
				}
				disk[at], total[at] = used-log[at], used+stored[at]
			}
			return s.overwriteSome(i, pages)
		})
	})
	peak := func(values []int64) float64 { return float64(slices.Max(values)) }
	const third = samples / 3
	live := float64(pages * pageBytes)
	t.Sample[diskOverLive], t.Sample[bucketOverLive] = peak(disk[third:])/live, peak(stored[third:])/live
	t.Sample[logSize], t.Sample[lateGrowth] = peak(log[:]), peak(total[2*third:])/peak(total[third:2*third])

	s.reopen()
	s.scanPages(pages, noisePage)
}
