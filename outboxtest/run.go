package outboxtest

import (
	"bytes"
	"maps"
	"testing"

	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// maxGenerations stops a handler that always enqueues another job for its own queue.
const maxGenerations = 1000

// Result is one call of a handler.
type Result struct {
	Job worker.Job
	Err error
}

// Run calls handler once for each ready job of the queue, in order and on the
// caller's goroutine, and then for the ready jobs that those enqueued there.
//
// A job that succeeds is settled, and one that fails with worker.Permanent becomes
// a dead letter. After any other error it stays, for the next Run. Job.Attempt is
// always 1.
func Run(t testing.TB, vol *volume.Volume, queue string, handler worker.Handler) (results []Result) {
	t.Helper()
	var last volume.LSN
	for range maxGenerations {
		before := last
		for _, e := range list(t, vol, queue, volume.Ready) {
			if e.LSN > last {
				last, results = e.LSN, append(results, runOne(t, vol, e, handler))
			}
		}
		if last == before {
			return results
		}
	}
	t.Fatalf("outboxtest: the jobs of queue %s have enqueued more jobs %d times over", queue, maxGenerations)
	return nil
}

// RequireRun is Run, but ends the test if a job fails. It returns the jobs.
func RequireRun(t testing.TB, vol *volume.Volume, queue string, handler worker.Handler) (jobs []worker.Job) {
	t.Helper()
	for _, result := range Run(t, vol, queue, handler) {
		if result.Err != nil {
			t.Fatalf("outboxtest: job %s of queue %s failed: %v", result.Job.ID, queue, result.Err)
		}
		jobs = append(jobs, result.Job)
	}
	return jobs
}

// MakeDue makes the queue's scheduled jobs ready, as if their time had come.
func MakeDue(t testing.TB, vol *volume.Volume, queue string) {
	t.Helper()
	for _, e := range list(t, vol, queue, volume.Scheduled) {
		settle(t, vol, e.Settlement(volume.Requeue))
	}
}

func runOne(t testing.TB, vol *volume.Volume, e volume.Entry, handler worker.Handler) Result {
	t.Helper()
	job := worker.Job{
		ID: e.JobID, JobID: e.JobID, Queue: e.Queue, Name: e.Name, Version: e.Version, Key: e.Key,
		Payload: bytes.Clone(e.Payload), Headers: maps.Clone(e.Headers), NotBefore: e.NotBefore,
		Group: vol.Group(), LSN: e.LSN, RecordedAt: e.RecordedAt, Attempt: 1,
	}
	err := handler(t.Context(), job)
	if err == nil {
		settle(t, vol, e.Settlement(volume.Done))
	} else if worker.IsPermanent(err) {
		parked := e.Settlement(volume.Park)
		parked.Reason, parked.Attempts = err.Error(), 1
		settle(t, vol, parked)
	}
	return Result{Job: job, Err: err}
}

func settle(t testing.TB, vol *volume.Volume, s volume.Settlement) {
	t.Helper()
	_, err := vol.Settle(t.Context(), []volume.Settlement{s})
	check(t, err)
}
