package control

import (
	"context"
	"errors"

	"github.com/graftbox/graftbox/volume"
)

// Enqueued says what became of a batch. Its first Jobs+Duplicates intents are
// dealt with; unless the error matches volume.ErrOutcomeUnknown, no other is.
type Enqueued struct {
	Jobs int `json:"jobs"`
	// Duplicates were skipped, because their key had been used.
	Duplicates int `json:"duplicates"`
}

// Batch is intents that have been submitted.
type Batch struct {
	steps []step
	// refusal is why the intents after the steps were not submitted.
	refusal error
}

// step is one commit, or one duplicate if it has no jobs.
type step struct {
	pending volume.Pending
	jobs    int
}

// Submit orders intents, leaving out those whose key has been used, so that a
// load which was cut short can be run again. Call Wait on the result.
func Submit(ctx context.Context, vol *volume.Volume, intents []volume.Intent) Batch {
	if pending, err := vol.Submit(ctx, volume.Change{Intents: intents}); err == nil {
		return Batch{steps: []step{{pending, len(intents)}}}
	}
	// One at a time finds every duplicate, and the very intent that is refused, in
	// one pass. They still share a sync.
	var batch Batch
	seen := map[[2]string]bool{} // the volume would make a repeat wait for the first one's commit
	for i := range intents {
		key := [2]string{intents[i].Queue, intents[i].Key}
		if seen[key] {
			batch.steps = append(batch.steps, step{})
			continue
		}
		seen[key] = intents[i].Key != ""
		switch pending, err := vol.Submit(ctx, volume.Change{Intents: intents[i : i+1]}); {
		case err == nil:
			batch.steps = append(batch.steps, step{pending, 1})
		case errors.Is(err, volume.ErrDuplicateJob):
			batch.steps = append(batch.steps, step{})
		default:
			batch.refusal = err
			return batch
		}
	}
	return batch
}

// Refused reports whether some intents were not submitted, so that Wait will fail.
func (b Batch) Refused() bool { return b.refusal != nil }

// Wait returns once the batch is acknowledged.
func (b Batch) Wait(ctx context.Context) (done Enqueued, err error) {
	for _, s := range b.steps {
		if s.jobs == 0 {
			done.Duplicates++
			continue
		}
		if _, err := s.pending.Wait(ctx); err != nil {
			return done, err
		}
		done.Jobs += s.jobs
	}
	return done, b.refusal
}
