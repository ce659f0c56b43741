package main

import "github.com/graftbox/graftbox/volume"

// History is commits that leave the live data as large as it was: each
// overwrites a few pages and holds a job, which is then done.
const (
	historyPages          = 2048
	historyPagesPerCommit = 8
)

// overwriteSome is the i-th commit of a history over so many pages. It keeps them as noisePage fills them.
func (s *boxStore) overwriteSome(i, pages int) error {
	random, body := newSource(i), make([]byte, pageBytes)
	return s.update(func(tx *volume.Tx) error {
		for range historyPagesPerCommit {
			idx := random.intN(pages)
			if err := tx.Write(volume.PageIdx(idx), noisePage(body, idx)); err != nil {
				return err
			}
		}
		_, err := tx.Enqueue(volume.Intent{Queue: queueName, Payload: random.text(body[:payloadBytes])})
		return err
	})
}

func (s *boxStore) makeHistory(commits, writers int) {
	s.work(func([]byte) {})
	s.t.spread(commits, writers, func(i int) error { return s.overwriteSome(i, s.t.scaled(historyPages)) })
	s.t.await("the jobs to be settled", func() bool { return s.unsettled() == 0 })
}
