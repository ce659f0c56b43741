package volume

import (
	"errors"
	"fmt"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// The errors that callers act on. Match them with [errors.Is].
var (
	// ErrConflict: a later commit changed what this one depends on. Read again and retry.
	ErrConflict = errors.New("the commit conflicts with a later one")
	// ErrDuplicateJob: an idempotency key or job id was used before. See [DuplicateJobError].
	ErrDuplicateJob = errors.New("duplicate job")
	// ErrOutcomeUnknown: the commit was ordered, and may still land. A retry is
	// safe if it carries an idempotency key.
	ErrOutcomeUnknown = errors.New("the commit may or may not have landed")
	// ErrUnavailable: the bucket is not taking commits. Retry later.
	ErrUnavailable = errors.New("the remote is unavailable")
	// ErrBacklogFull: a queue holds all the unsettled work that it may.
	ErrBacklogFull = errors.New("the queue's backlog is full")
	// ErrDiskFull: too little of the disk is free.
	ErrDiskFull = errors.New("the disk is full")
	// ErrTooLarge: a page, an intent or a commit is past its limit.
	ErrTooLarge = errors.New("too large")
	// ErrFenced: another writer has taken the volume over. This one has stopped.
	ErrFenced = errors.New("another writer has taken over")
	// ErrLocked: another opening holds the directory or the remote.
	ErrLocked = errors.New("the volume is in use")
	// ErrDiverged: the directory has acknowledged commits that the remote lacks,
	// and the remote has moved on.
	ErrDiverged = errors.New("the directory and the remote have diverged")
	// ErrExpired: the history that was asked for has been cleaned up.
	ErrExpired = errors.New("that history has expired")
	// ErrCorrupt: stored data is damaged.
	ErrCorrupt = record.ErrCorrupt
	// ErrClosed: the volume, snapshot or transaction is no longer open.
	ErrClosed = store.ErrClosed
	// ErrNoPage: the page was never written, or is deleted.
	ErrNoPage = errors.New("no such page")
	// ErrReadOnly: the volume was opened with ReadOnly.
	ErrReadOnly = errors.New("the volume is read-only")
	// ErrNoVolume: MustExist or ReadOnly was set, and there is no volume to open.
	ErrNoVolume = errors.New("no volume found")
)

// endedError matches ErrClosed, and names what has ended.
type endedError string

func (e endedError) Error() string      { return "the " + string(e) + " has ended: open a new one" }
func (endedError) Is(target error) bool { return target == ErrClosed }

// DuplicateJobError is the detail of an [ErrDuplicateJob].
type DuplicateJobError struct {
	Queue string
	// Key is the idempotency key, or "" if it was the job id that came again.
	Key string
	// JobID is the job that the first commit recorded.
	JobID branded.ID
}

func (e *DuplicateJobError) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("%v: queue %q already has job %s; nothing was committed", ErrDuplicateJob, e.Queue, e.JobID)
	}
	return fmt.Sprintf("%v: queue %q already has key %.80q as job %s; nothing was committed", ErrDuplicateJob, e.Queue, e.Key, e.JobID)
}

// Unwrap returns ErrDuplicateJob.
func (*DuplicateJobError) Unwrap() error { return ErrDuplicateJob }
