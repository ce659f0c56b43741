package main

import (
	"context"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// boxStore is graftbox, as an application would use it.
type boxStore struct {
	*graftbox.Box
	t        *trial
	options  graftbox.Options
	stopWork func()
}

func openBox(t *trial, _ int) *boxStore { return t.open(graftbox.Options{}) }

// open opens a box until the trial ends, in a new directory unless options name one.
func (t *trial) open(options graftbox.Options) *boxStore {
	if options.Dir == "" {
		options.Dir = t.TempDir()
	}
	box, err := graftbox.Open(t.ctx, options)
	t.must(err)
	s := &boxStore{Box: box, t: t, options: options}
	t.Cleanup(s.close)
	return s
}

// close waits for as long as the bucket needs, which Close would not.
func (s *boxStore) close() {
	if s.stopWork != nil {
		s.stopWork()
	}
	s.t.must(s.Shutdown(s.t.ctx))
}

// reopen leaves only what is in the files. With a remote, it leaves only what is in the bucket.
func (s *boxStore) reopen() {
	s.close()
	if s.options.Remote != "" {
		s.options.Dir = ""
	}
	*s = *s.t.open(s.options)
}

func (s *boxStore) trimmed() bool { return s.Volume().Status().Oldest > 1 }

func (s *boxStore) writer() func(*write) error {
	var intents []volume.Intent
	return func(w *write) (err error) {
		intents = intents[:0]
		for _, payload := range w.payloads {
			intents = append(intents, volume.Intent{Queue: queueName, Payload: payload})
		}
		if w.body == nil {
			_, err = s.Volume().Commit(s.t.ctx, volume.Change{Intents: intents})
			return err
		}
		return s.update(func(tx *volume.Tx) error {
			for _, intent := range intents {
				if _, err := tx.Enqueue(intent); err != nil {
					return err
				}
			}
			return tx.Write(volume.PageIdx(w.page), w.body)
		})
	}
}

func (s *boxStore) update(fn func(*volume.Tx) error) error {
	_, err := s.Volume().Update(s.t.ctx, fn)
	return err
}

func (s *boxStore) jobs() int {
	s.reopen()
	return s.unsettled()
}

func (s *boxStore) unsettled() (count int) {
	for _, name := range s.Volume().Queues() {
		queue := s.Volume().Queue(name)
		count += int(queue.Ready + queue.Scheduled + queue.Dead)
	}
	return count
}

func (s *boxStore) reader() func([]byte, int) ([]byte, error) {
	return func(dst []byte, page int) ([]byte, error) {
		err := s.Volume().View(s.t.ctx, func(snapshot *volume.Snapshot) (err error) {
			dst, err = snapshot.AppendPage(dst, volume.PageIdx(page))
			return err
		})
		return dst, err
	}
}

func (s *boxStore) updater(change func([]byte)) func() error {
	var page []byte
	return func() error {
		return s.update(func(tx *volume.Tx) (err error) {
			if page, err = tx.AppendPage(page[:0], 0); err != nil {
				return err
			}
			change(page)
			return tx.Write(0, page)
		})
	}
}

func (s *boxStore) fill(pages int, contents filler) {
	s.writePages(pages, contents)
	s.reopen()
}

// writePages writes the pages from 0 up, a MiB in each commit.
func (s *boxStore) writePages(pages int, contents filler) {
	const perCommit = 1 << 20 / pageBytes
	body := make([]byte, pageBytes)
	for first := 0; first < pages; first += perCommit {
		s.t.must(s.update(func(tx *volume.Tx) (err error) {
			for i := first; i < min(first+perCommit, pages) && err == nil; i++ {
				err = tx.Write(volume.PageIdx(i), contents(body, i))
			}
			return err
		}))
	}
}

// scanPages reads every page in order, and fails unless they are what writePages wrote.
func (s *boxStore) scanPages(pages int, contents filler) {
	count, want := 0, make([]byte, pageBytes)
	s.t.must(s.Volume().View(s.t.ctx, func(snapshot *volume.Snapshot) error {
		for page, err := range snapshot.Scan(0, volume.MaxPageIdx) {
			if err != nil {
				return err
			}
			if string(page.Data) != string(contents(want, count)) {
				return wrongPage(count)
			}
			count++
		}
		return nil
	}))
	s.t.expect("pages", count, pages)
}

func (s *boxStore) work(handle func(payload []byte)) {
	s.stopWork = s.t.background(func(ctx context.Context) error {
		return s.Work(ctx, queueName, func(_ context.Context, job worker.Job) error {
			handle(job.Payload)
			return nil
		})
	})
}
