package main

import (
	"bytes"
	"slices"
)

// logTrimmed is 1 if graftbox checkpointed and trimmed its log during the trial.
const logTrimmed metric = "log_trimmed"

// A write is one commit: some jobs and, if body is set, a page.
type write struct {
	payloads [][]byte
	page     int
	body     []byte
}

// A store is a contender that commits jobs durably. Its methods but the writers'
// are called by the trial's own goroutine.
type store interface {
	// writer returns one caller's way to commit. The write is reused after the call.
	writer() func(*write) error
	// jobs counts the jobs that the store holds, once the writers have stopped.
	jobs() int
}

// A pageStore can also commit a page with the jobs.
type pageStore interface {
	store
	// reader returns one caller's way to append a page to a buffer.
	reader() func(dst []byte, page int) ([]byte, error)
}

// commits is a load of durable commits.
type commits struct {
	writers int
	// batch is the jobs in each commit.
	batch int
	// pages, if not zero, adds to each commit one of so many pages.
	pages  int
	length int
}

// committing is the contender that puts a load of commits on a store.
func committing[S store](name string, open func(*trial, int) S, c commits) contender {
	return contender{name: name, run: func(t *trial) { c.run(t, open(t, c.writers)) }}
}

func (c commits) run(t *trial, s store) {
	last := make([]*write, c.writers)
	l := load{callers: c.writers, length: c.length, caller: func(i int) func() error {
		w, data, commit := c.newWrite(), newSource(i), s.writer()
		last[i] = w
		share := max(1, t.scaled(c.pages)/c.writers)
		return func() error {
			for _, payload := range w.payloads {
				data.text(payload)
			}
			if w.body != nil {
				// Writers keep to pages of their own, so that each one's last write can be checked.
				w.page = data.intN(share)*c.writers + i
				data.noise(w.body)
			}
			return commit(w)
		}
	}}
	if box, ok := s.(*boxStore); ok {
		l.enough = box.trimmed
	}
	count := t.drive(l)
	t.Sample[rate] *= float64(c.batch)
	if l.enough != nil {
		if t.Sample[logTrimmed] = 0; l.enough() {
			t.Sample[logTrimmed] = 1
		}
	}
	t.expect("jobs", s.jobs(), count*c.batch)
	if c.pages > 0 {
		checkLastWrites(t, s.(pageStore), last)
	}
}

func (c commits) newWrite() *write {
	w := &write{payloads: slices.Collect(slices.Chunk(make([]byte, c.batch*payloadBytes), payloadBytes))}
	if c.pages > 0 {
		w.body = make([]byte, pageBytes)
	}
	return w
}

func checkLastWrites(t *trial, s pageStore, last []*write) {
	read := s.reader()
	for _, w := range last {
		body, err := read(nil, w.page)
		t.must(err)
		if !bytes.Equal(body, w.body) {
			t.must(wrongPage(w.page))
		}
	}
}

func commitRows() []row {
	one, many := commits{writers: 1, batch: 1}, commits{writers: 64, batch: 1, length: 3}
	crowd, batches := commits{writers: 512, batch: 1, length: 3}, commits{writers: 1, batch: 1000, length: 3}
	paged := commits{writers: 64, batch: 1, pages: 100_000, length: 3}
	queues := []string{"sqlite", "river", "valkey", "jetstream"}
	bareStores := func(bound float64) []target {
		return []target{versus(rate, bound, "the best bare store", "pebble", "bbolt"), versus(rate, bound, "tuned Pebble", "pebble-tuned")}
	}
	return []row{{
		number: 1, name: "enqueue-1", title: "Durable enqueue, 1 writer", headline: rate,
		method: "Each commit holds one job of 50 bytes, and nothing works the queue. The disk overwrites 4 KiB blocks of a written file: " +
			"with fdatasync, and as disk-direct with O_DIRECT and O_DSYNC, which graftbox's log uses.",
		contenders: append(one.stores(), committing("sqlite", openSQLite, one), committing("jetstream", openJetStream, one).firstRoundOnly(),
			committing("valkey", openValkey, one).firstRoundOnly(), committing("river", openRiver, one).firstRoundOnly(),
			contender{name: "disk", run: overwriteAndSync}, contender{name: "disk-direct", run: overwriteDirect, once: true}),
		targets: []target{versus(rate, 0.85, "the disk", "disk"), versus(rate, 1, "every durable peer", append(queues, "pebble", "pebble-tuned", "bbolt")...)},
	}, {
		number: 2, name: "enqueue-64", title: "Durable enqueue, 64 writers", headline: rate,
		method: "As with one writer. sqlite-grouped is the SQLite outbox behind a group commit of the application's own.",
		contenders: append(many.stores(), committing("valkey", openValkey, many),
			committing("sqlite", openSQLite, many).firstRoundOnly(), committing("sqlite-grouped", openGroupedSQLite, many).firstRoundOnly(),
			committing("jetstream", openJetStream, many).firstRoundOnly(), committing("river", openRiver, many).firstRoundOnly()),
		targets: []target{versus(rate, 1.5, "Pebble", "pebble"), versus(rate, 1.5, "tuned Pebble", "pebble-tuned"), versus(rate, 4, "the best queue", queues...)},
	}, {
		number: 3, name: "enqueue-512", title: "Durable enqueue, 512 writers", headline: rate,
		method:     "As with one writer, against the bare stores, which check, drain and replicate nothing.",
		contenders: crowd.stores(), targets: bareStores(2),
	}, {
		number: 3, name: "enqueue-batch", title: "Durable enqueue, batches of 1,000", headline: rate,
		method: "One writer commits 1,000 jobs at a time. The rate counts jobs, and the latency is a whole commit's.",
		contenders: append(batches.stores(),
			committing("sqlite", openSQLite, batches).firstRoundOnly(), committing("river", openRiver, batches).firstRoundOnly()),
		targets: bareStores(2),
	}, {
		number: 4, name: "page-and-job", title: "4 KiB page and a job, 64 writers", headline: rate,
		method: "Each commit writes a job and one of 100,000 pages, chosen at random, with bytes that do not compress. The stores start empty.",
		contenders: []contender{
			committing(subject, openBox, paged), committing("pebble", openPebble, paged), committing("pebble-tuned", openTunedPebble, paged),
			committing("bbolt", openBolt, paged).firstRoundOnly(), committing("sqlite", openSQLite, paged).firstRoundOnly(),
		},
		targets: []target{versus(rate, 2, "Pebble", "pebble"), versus(rate, 2, "tuned Pebble", "pebble-tuned")},
	}}
}

// stores returns graftbox and the bare stores under this load.
func (c commits) stores() []contender {
	bolt := committing("bbolt", openBolt, c)
	bolt.once = c.writers <= 64 // it syncs twice for each commit, and catches up only with larger groups
	return []contender{
		committing(subject, openBox, c), committing("pebble", openPebble, c), committing("pebble-tuned", openTunedPebble, c), bolt,
	}
}
