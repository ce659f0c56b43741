package sqlite

import (
	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/volume"
)

const (
	// jobOverheadBytes is about the memory that a buffered job takes beyond its contents.
	jobOverheadBytes = 192
	// A buffer with more room than maxKeptJobs is left to the collector.
	maxKeptJobs = 1024
)

// jobBuffer holds a transaction's intents until it commits, because a savepoint may take them back.
type jobBuffer struct {
	jobs []bufferedJob
	// savepoints has the number of jobs at the start of each open savepoint, by depth.
	savepoints []int
}

type bufferedJob struct {
	intent volume.Intent
	// minted is the job id that the caller was told, or zero.
	minted branded.ID
	// total is the bytes of this job and all before it.
	total int
}

// add takes over the intent's payload and headers.
func (b *jobBuffer) add(in *volume.Intent, minted branded.ID) error {
	if err := in.Check(); err != nil {
		return err
	}
	total := jobOverheadBytes + len(in.Name) + len(in.Key) + len(in.Payload)
	for name, value := range in.Headers {
		total += len(name) + len(value)
	}
	if n := len(b.jobs); n > 0 {
		total += b.jobs[n-1].total
	}
	if total > volume.MaxCommitBytes {
		return errTooManyJobs
	}
	b.jobs = append(b.jobs, bufferedJob{*in, minted, total})
	return nil
}

func (b *jobBuffer) flush(tx *volume.Tx) error {
	for i := range b.jobs {
		if err := tx.EnqueueMinted(b.jobs[i].intent, b.jobs[i].minted); err != nil {
			return err
		}
	}
	return nil
}

// savepoint opens a savepoint. SQLite does not announce those that were opened
// before the transaction's first job, which therefore start at none.
func (b *jobBuffer) savepoint(depth int) {
	for len(b.savepoints) < depth {
		b.savepoints = append(b.savepoints, 0)
	}
	b.savepoints = append(b.savepoints[:depth], len(b.jobs))
}

func (b *jobBuffer) release(depth int) {
	b.savepoints = b.savepoints[:max(0, min(depth, len(b.savepoints)))]
}

func (b *jobBuffer) rollBackTo(depth int) {
	kept := 0
	if 0 <= depth && depth < len(b.savepoints) {
		kept = b.savepoints[depth]
	}
	clear(b.jobs[kept:])
	b.jobs = b.jobs[:kept]
	b.release(depth + 1)
}

func (b *jobBuffer) reset() {
	if b.rollBackTo(-1); cap(b.jobs) > maxKeptJobs {
		b.jobs = nil
	}
}
