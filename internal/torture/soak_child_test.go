package torture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// branchVariable makes the test binary a branch of the bank, and holds its orders.
const branchVariable = "GRAFTBOX_TORTURE_BRANCH"

// What a branch prints, each before a transfer's id. One write is one line, so a kill tears none.
const (
	saysOpen    = "open"
	saysSynced  = "synced" // acknowledged under Local
	saysFenced  = "fenced" // acknowledged, and in the bucket
	saysRefused = "refused"
	saysSeen    = "seen" // the bus delivered one of its jobs
	saysMailed  = "mailed"
)

// exitFenced is how a branch ends when it was taken over.
const exitFenced = 3

type branchOrders struct {
	Dir, Remote, Bus   string
	Durability         volume.Durability
	Takeover, OnDemand bool
	FirstTransfer      transferID
}

func TestMain(m *testing.M) {
	encoded := os.Getenv(branchVariable)
	if encoded == "" {
		os.Exit(m.Run())
	}
	var orders branchOrders
	err := json.Unmarshal([]byte(encoded), &orders)
	if err == nil {
		err = orders.run()
	}
	if fmt.Fprintln(os.Stderr, err); errors.Is(err, volume.ErrFenced) {
		os.Exit(exitFenced)
	}
	os.Exit(1)
}

func (o branchOrders) options() graftbox.Options {
	return graftbox.Options{
		Dir: o.Dir, Remote: o.Remote, Bus: o.Bus, Durability: o.Durability, Takeover: o.Takeover, OnDemand: o.OnDemand,
		SetAsideDiverged: true, Retention: rollup.NoRetention, Knobs: &knobs.Knobs{CheckpointBytes: 256 << 10},
	}
}

func say(word string, id transferID) { fmt.Println(word, id) }

// run works until it is killed or fenced, or finds something wrong.
func (o branchOrders) run() error {
	box, err := graftbox.Open(context.Background(), o.options())
	if err != nil {
		return fmt.Errorf("opening: %w", err)
	}
	say(saysOpen, 0)
	work, ctx := errgroup.WithContext(context.Background())
	for queue, handler := range handlers(box, say) {
		work.Go(func() error { return box.Work(ctx, queue, handler, hastyWorker()...) })
	}
	for teller := range transferID(tellers) {
		work.Go(func() (err error) {
			for id := o.FirstTransfer + teller; err == nil && pace.Sleep(ctx, rand.N(10*time.Millisecond)); id += tellers {
				err = o.transfer(ctx, box.Volume(), id)
			}
			return err
		})
	}
	work.Go(func() error {
		// A deposed writer may have lost the pages that it had not fetched.
		if _, err := audit(ctx, box.Volume()); !errors.Is(err, volume.ErrExpired) && !errors.Is(err, volume.ErrUnavailable) {
			return err
		}
		return nil
	})
	return work.Wait()
}

func (o branchOrders) transfer(ctx context.Context, vol *volume.Volume, id transferID) error {
	switch _, err := id.commit(ctx, vol); {
	case errors.Is(err, volume.ErrConflict):
		say(saysRefused, id)
	case err != nil:
		return err
	case o.Durability == volume.Local:
		say(saysSynced, id)
	default:
		say(saysFenced, id)
	}
	return nil
}

// handlers returns each queue's handler, which tells of what it is given.
func handlers(box *graftbox.Box, tell func(string, transferID)) map[string]worker.Handler {
	posting := box.Outbox().Handler(func(_ context.Context, tx *volume.Tx, job worker.Job) error { return post(tx, job, true) })
	return map[string]worker.Handler{
		mirrorQueue: box.Outbox().Handler(mirror),
		postQueue: func(ctx context.Context, job worker.Job) error {
			tell(saysSeen, idOf(job.Payload))
			return posting(ctx, job)
		},
		mailQueue: func(_ context.Context, job worker.Job) error {
			tell(saysMailed, idOf(job.Payload))
			return nil
		},
	}
}

// hastyWorker takes a dead process's jobs within the short life of the next.
func hastyWorker() []worker.Option {
	return []worker.Option{
		worker.MaxAttempts(10_000), worker.ClaimTimeout(200 * time.Millisecond),
		worker.Backoff(func(int) time.Duration { return 20 * time.Millisecond }),
	}
}
