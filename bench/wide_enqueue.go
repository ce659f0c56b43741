package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/volume"
)

// A jobKind says what the jobs of a shape look like.
type jobKind struct {
	name, what string
	usual      int
	payload    int
	// adorn, if set, adds to the i-th job.
	adorn func(in *volume.Intent, i int)
}

func (k jobKind) job(i int) volume.Intent {
	in := volume.Intent{Queue: queueName, Payload: newSource(i).text(make([]byte, k.payload))}
	if k.adorn != nil {
		k.adorn(&in, i)
	}
	return in
}

// inBatches calls commit with the first n jobs, at most 1,000 or about 4 MiB at a time.
func (k jobKind) inBatches(t *trial, n int, commit func([]volume.Intent) error) {
	size := min(1000, 4<<20/(k.payload+1))
	batch := make([]volume.Intent, 0, size)
	for i := range n {
		if batch = append(batch, k.job(i)); len(batch) == size || i == n-1 {
			t.must(commit(batch))
			batch = batch[:0]
		}
	}
}

func (s *boxStore) record(k jobKind, n int) {
	k.inBatches(s.t, n, func(batch []volume.Intent) error {
		_, err := s.Outbox().RecordMany(s.t.ctx, batch)
		return err
	})
}

func plainJobs() jobKind { return jobKind{"plain", "jobs of 50 bytes", 100_000, payloadBytes, nil} }

func plainJobsWith(name, what string, adorn func(*volume.Intent, int)) jobKind {
	return jobKind{name, "jobs " + what, 100_000, payloadBytes, adorn}
}

func payloadKinds() []jobKind {
	return []jobKind{
		{"empty", "empty jobs", 100_000, 0, nil},
		plainJobs(),
		{"4k", "jobs of 4 KiB", 10_000, 4 << 10, nil},
		{"64k", "jobs of 64 KiB", 600, 64 << 10, nil},
		{"1m", "jobs of 1 MiB", 40, volume.MaxPayloadBytes, nil},
	}
}

// scatter numbers things in an order that is no help to a sorted index.
func scatter(i int) uint32 { return uint32(i) * 2654435761 }

func queueNumber(i int) string { return fmt.Sprint("queue-", i) }

func jobsInQueues(queues int) jobKind {
	return plainJobsWith("queues", fmt.Sprintf("in %d queues", queues), func(in *volume.Intent, i int) { in.Queue = queueNumber(i % queues) })
}

// versionedJobs has rising versions for each of so many names.
func versionedJobs(names int) jobKind {
	return plainJobsWith("versions", "with names and versions", func(in *volume.Intent, i int) {
		in.Name = fmt.Sprint("name-", scatter(i%names))
		in.Version, _ = branded.New("VER", uint64(i+1)) // it cannot fail: the brand is valid and the number is small
	})
}

// dueJobs each have a due time of their own, from first until window has passed.
func dueJobs(first time.Time, window time.Duration) jobKind {
	return plainJobsWith("due", "with due times", func(in *volume.Intent, i int) {
		in.NotBefore = first.Add(time.Duration(float64(window) * float64(scatter(i)) / (1 << 32)))
	})
}

// enqueueShapes sends each kind of job in through each interface.
func enqueueShapes() (shapes []shape) {
	kinds := slices.Concat(payloadKinds(), []jobKind{
		jobsInQueues(1000), versionedJobs(1 << 30), dueJobs(time.Now().Add(time.Hour), 24*time.Hour),
		plainJobsWith("keys", "with idempotency keys", func(in *volume.Intent, i int) { in.Key = fmt.Sprint("key-", scatter(i)) }),
	})
	for _, k := range kinds {
		through := func(via string, enqueue func(*trial, jobKind, int)) {
			shapes = append(shapes, shape{name: via + "-enqueue-" + k.name, what: k.what, usual: k.usual, run: func(t *trial, n int) { enqueue(t, k, n) }})
		}
		through("go", enqueueInGo)
		through("sql", enqueueInSQL)
		through("cli", enqueueByCommand)
	}
	return shapes
}

func enqueueInGo(t *trial, k jobKind, n int) {
	s := openBox(t, 1)
	t.costOf(n, func() { s.record(k, n) })
	t.expect("jobs", s.jobs(), n)
}

// concurrencyShapes keep the work the same, and share it among more and more writers or volumes.
func concurrencyShapes() (shapes []shape) {
	for _, writers := range []int{1, 20, 200} {
		// The commits are what keeps the usual number of writers busy for a second or so.
		commits := min(writers*5000, 200_000)
		shapes = append(shapes, shape{
			name: fmt.Sprint("go-writers-", writers), what: "writers", per: "commit", usual: writers, fixedSize: true,
			run: func(t *trial, writers int) {
				s, n, k := openBox(t, writers), t.scaled(commits), plainJobs()
				t.costOf(n, func() { t.spread(n, writers, func(i int) error { return s.recordOne(k.job(i)) }) })
				t.expect("jobs", s.jobs(), n)
			},
		}, shape{
			name: fmt.Sprint("sql-writers-", writers), what: "writers", per: "commit", usual: writers, fixedSize: true,
			run: func(t *trial, writers int) { placeOrders(t, t.scaled(commits/5), writers) },
		})
	}
	for _, volumes := range []int{1, 5, 50} {
		shapes = append(shapes, shape{
			name: fmt.Sprint("go-volumes-", volumes), what: "volumes with one worker", usual: volumes, fixedSize: true, memoryGrows: true, run: shareOneWorker,
		})
	}
	return shapes
}

func (s *boxStore) recordOne(in volume.Intent) error {
	_, err := s.Outbox().Record(s.t.ctx, in)
	return err
}
