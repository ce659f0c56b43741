package main

import (
	"errors"
	"path/filepath"

	"go.etcd.io/bbolt"
)

// boltStore has a bucket of jobs and one of pages.
type boltStore struct {
	t      *trial
	db     *bbolt.DB
	commit func(func(*bbolt.Tx) error) error
}

// openBolt lets the writers share commits, each of which starts as soon as all of them have joined.
func openBolt(t *trial, writers int) *boltStore {
	t.Version = "bbolt " + moduleVersion("go.etcd.io/bbolt")
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "bolt.db"), 0o600, &bbolt.Options{
		NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 30,
	})
	t.must(err)
	t.Cleanup(func() { t.must(db.Close()) })
	t.must(db.Update(func(tx *bbolt.Tx) error {
		_, jobsErr := tx.CreateBucket([]byte{jobPrefix})
		_, pagesErr := tx.CreateBucket([]byte{pagePrefix})
		return errors.Join(jobsErr, pagesErr)
	}))
	if writers == 1 {
		return &boltStore{t, db, db.Update}
	}
	db.MaxBatchSize = writers
	return &boltStore{t, db, db.Batch}
}

func (s *boltStore) writer() func(*write) error {
	var k key
	return func(w *write) error {
		return s.commit(func(tx *bbolt.Tx) error {
			jobs := tx.Bucket([]byte{jobPrefix})
			jobs.FillPercent = 1 // keys only rise
			for _, payload := range w.payloads {
				n, err := jobs.NextSequence()
				if err := errors.Join(err, jobs.Put(k.set(jobPrefix, n), payload)); err != nil {
					return err
				}
			}
			if w.body == nil {
				return nil
			}
			return tx.Bucket([]byte{pagePrefix}).Put(k.set(pagePrefix, uint64(w.page)), w.body)
		})
	}
}

func (s *boltStore) jobs() (count int) {
	s.t.must(s.db.View(func(tx *bbolt.Tx) error {
		count = tx.Bucket([]byte{jobPrefix}).Stats().KeyN
		return nil
	}))
	return count
}

func (s *boltStore) reader() func([]byte, int) ([]byte, error) {
	var k key
	return func(dst []byte, page int) ([]byte, error) {
		err := s.db.View(func(tx *bbolt.Tx) error {
			dst = append(dst, tx.Bucket([]byte{pagePrefix}).Get(k.set(pagePrefix, uint64(page)))...)
			return nil
		})
		return dst, err
	}
}

func (s *boltStore) fill(pages int, contents filler) {
	var k key
	s.t.must(s.db.Update(func(tx *bbolt.Tx) (err error) {
		for i := 0; i < pages && err == nil; i++ {
			err = tx.Bucket([]byte{pagePrefix}).Put(k.set(pagePrefix, uint64(i)), contents(make([]byte, pageBytes), i))
		}
		return err
	}))
}
