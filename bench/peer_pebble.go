package main

import (
	"cmp"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/graftbox/graftbox/volume"
)

// The prefixes of keys in the bare stores.
const (
	jobPrefix  = 'j'
	pagePrefix = 'p'
)

const defaultMemTableBytes = 4 << 20

type key [9]byte

func (k *key) set(prefix byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(k[:0], prefix), n)
}

// pebbleStore keeps each job under a rising key, and syncs Pebble's own WAL.
type pebbleStore struct {
	t    *trial
	db   *pebble.DB
	last atomic.Uint64
}

// openPebble has Pebble's default options.
func openPebble(t *trial, _ int) *pebbleStore { return startPebble(t, &pebble.Options{}) }

// openTunedPebble has larger memtables, graftbox's cache size, filters, and large values kept apart from the keys.
func openTunedPebble(t *trial, _ int) *pebbleStore {
	options := &pebble.Options{
		FormatMajorVersion:    pebble.FormatNewest,
		MemTableSize:          16 << 20,
		CacheSize:             volume.DefaultCacheBytes + 2*16<<20, // memtables are charged to the cache
		L0StopWritesThreshold: 24,
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{
			Enabled: true, MinimumSize: 1 << 10, MaxBlobReferenceDepth: 10, RewriteMinimumAge: time.Minute, TargetGarbageRatio: 0.2,
		}
	}
	return startPebble(t, options)
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func startPebble(t *trial, options *pebble.Options) *pebbleStore {
	t.Version = "Pebble " + moduleVersion("github.com/cockroachdb/pebble/v2")
	options.Logger = quietPebble{pebble.DefaultLogger}
	db, err := pebble.Open(t.TempDir(), options)
	t.must(err)
	ageWAL(t, db, cmp.Or(options.MemTableSize, defaultMemTableBytes))
	// It is left open: Close would wait for compactions that no figure depends on.
	return &pebbleStore{t: t, db: db}
}

// ageWAL goes through a few memtables, after which Pebble reuses its WAL files. That
// makes its syncs cheaper, and a trial with one writer is too short to get there.
func ageWAL(t *trial, db *pebble.DB, memTableBytes uint64) {
	scratch, value := []byte{0}, make([]byte, 32<<10)
	for range 5 * memTableBytes / uint64(len(value)) {
		t.must(db.Set(scratch, value, pebble.NoSync))
	}
	t.must(db.Delete(scratch, pebble.Sync))
	t.must(db.Flush())
}

func (s *pebbleStore) writer() func(*write) error {
	var k key
	batch := s.db.NewBatch()
	return func(w *write) error {
		batch.Reset()
		first := s.last.Add(uint64(len(w.payloads))) - uint64(len(w.payloads))
		for i, payload := range w.payloads {
			if err := batch.Set(k.set(jobPrefix, first+uint64(i)), payload, nil); err != nil {
				return err
			}
		}
		if w.body != nil {
			if err := batch.Set(k.set(pagePrefix, uint64(w.page)), w.body, nil); err != nil {
				return err
			}
		}
		return batch.Commit(pebble.Sync)
	}
}

func (s *pebbleStore) jobs() (count int) {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{jobPrefix}, UpperBound: []byte{jobPrefix + 1}})
	s.t.must(err)
	for it.First(); it.Valid(); it.Next() {
		count++
	}
	s.t.must(it.Close())
	return count
}

func (s *pebbleStore) reader() func([]byte, int) ([]byte, error) {
	var k key
	return func(dst []byte, page int) ([]byte, error) {
		body, closer, err := s.db.Get(k.set(pagePrefix, uint64(page)))
		if err != nil {
			return nil, err
		}
		dst = append(dst, body...)
		return dst, closer.Close()
	}
}

func (s *pebbleStore) fill(pages int, contents filler) {
	var k key
	body := make([]byte, pageBytes)
	for i := range pages {
		s.t.must(s.db.Set(k.set(pagePrefix, uint64(i)), contents(body, i), pebble.NoSync))
	}
	s.t.must(s.db.Compact(s.t.ctx, []byte{pagePrefix}, []byte{pagePrefix + 1}, true))
}
