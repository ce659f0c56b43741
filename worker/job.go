package worker

import (
	"context"
	"errors"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
)

// Handler does a job. Returning nil settles it. An error or a panic has it tried
// again later, unless the error is Permanent or the attempts are used up, which
// parks it as a dead letter.
//
// ctx ends at the job's time-out, when another worker has claimed the job, and
// when the grace period of a stop is over. A handler must then return.
type Handler = func(ctx context.Context, job Job) error

// Job is one delivery of an intent. The handler may keep or change its contents.
type Job struct {
	// ID is the same in every delivery, also after a redrive.
	ID branded.ID
	// JobID is ID, under the name that it has in a volume.Intent.
	JobID branded.ID

	Queue     string
	Name      string
	Version   branded.ID
	Key       string
	Payload   []byte
	Headers   map[string]string
	NotBefore time.Time

	// Group is the volume that recorded the job, and LSN its place in that log.
	Group      branded.ID
	LSN        bus.LSN
	RecordedAt time.Time
	// Attempt counts from 1.
	Attempt int
}

func newJob(queue string, d *bus.Delivery) Job {
	return Job{
		ID: d.Job, JobID: d.Job, Queue: queue, Name: d.Name, Version: d.Version, Key: d.Key,
		Payload: d.Payload, Headers: d.Headers, NotBefore: d.NotBefore,
		Group: d.Group, LSN: d.LSN, RecordedAt: d.RecordedAt, Attempt: d.Attempt,
	}
}

// Permanent marks a handler's error as one that trying again cannot mend. The
// job becomes a dead letter at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err is or wraps a result of Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Snooze returns the error with which a handler has its job delivered again
// after d, without using an attempt.
func Snooze(d time.Duration) error { return snoozeError(max(d, 0)) }

// IsSnooze reports whether err is or wraps a result of Snooze, and for how long.
func IsSnooze(err error) (time.Duration, bool) {
	d, ok := errors.AsType[snoozeError](err)
	return time.Duration(d), ok
}

type snoozeError time.Duration

func (e snoozeError) Error() string { return "snoozed for " + time.Duration(e).String() }
