package main

import (
	"encoding/binary"
	"fmt"
	"runtime"
)

// An updater can change a page in a serializable transaction.
type updater interface {
	pageStore
	// updater returns one caller's way to read page 0, let change alter it, and write it back.
	updater(change func(page []byte)) func() error
}

// A readStore can be filled, and then moves what it holds from memory into its files.
type readStore interface {
	pageStore
	fill(pages int, contents filler)
}

func pageRows() []row {
	return []row{{
		number: 5, name: "hot-page", title: "Read-modify-write of one page, 64 writers", headline: rate,
		method:     "Each transaction reads the same 4 KiB page, adds one to a counter in it and writes it back. The counter must end at the number of commits.",
		contenders: []contender{incrementing(subject, openBox), incrementing("sqlite", openSQLite)},
		targets:    []target{versus(rate, 10, "SQLite", "sqlite")},
	}, {
		number: 6, name: "point-read", title: "Point reads, warm", headline: rate,
		method: "One reader for each core copies random 4 KiB pages, out of 32 MiB that were flushed to the store's files and fit its cache. " +
			"Each read takes a snapshot of its own. Pebble has a cache as large as graftbox's.",
		contenders: []contender{reading(subject, openBox), reading("pebble", openTunedPebble), reading("bbolt", openBolt).firstRoundOnly()},
		targets:    []target{versus(rate, 1, "Pebble's Get", "pebble")},
	}}
}

func incrementing[S updater](name string, open func(*trial, int) S) contender {
	const writers = 64
	return contender{name: name, run: func(t *trial) {
		s := open(t, writers)
		t.must(s.writer()(&write{body: noisePage(make([]byte, pageBytes), 0)}))
		count := t.drive(load{callers: writers, caller: func(int) func() error { return s.updater(increment) }})
		page, err := s.reader()(nil, 0)
		t.must(err)
		t.expect("increments", pageNumber(page), count)
	}}
}

// pageNumber is what a page starts with: its index, or a counter.
func pageNumber(page []byte) int { return int(binary.LittleEndian.Uint64(page)) }

func increment(page []byte) { binary.LittleEndian.PutUint64(page, uint64(pageNumber(page)+1)) }

func reading[S readStore](name string, open func(*trial, int) S) contender {
	return contender{name: name, run: func(t *trial) {
		s, pages := open(t, 1), t.scaled(32<<20/pageBytes)
		s.fill(pages, noisePage)
		t.spread(pages, 1, checkedReader(s))
		t.drive(randomReads(pages, func() func(int) error { return checkedReader(s) }))
	}}
}

// randomReads has one caller for each core read items below n.
func randomReads(n int, reader func() func(item int) error) load {
	return load{callers: runtime.GOMAXPROCS(0), timeEvery: 61, caller: func(i int) func() error {
		read, random := reader(), newSource(i)
		return func() error { return read(random.intN(n)) }
	}}
}

// checkedReader reads pages that were filled by noisePage.
func checkedReader(s pageStore) func(idx int) error {
	read, buffer := s.reader(), make([]byte, 0, pageBytes)
	return func(idx int) error {
		page, err := read(buffer, idx)
		if err == nil && (len(page) != pageBytes || pageNumber(page) != idx) {
			return wrongPage(idx)
		}
		return err
	}
}

func wrongPage(idx int) error { return fmt.Errorf("page %d does not hold what was written to it", idx) }
