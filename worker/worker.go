package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/internal/record"
)

const (
	// cancelWait is how long a stop waits for handlers whose contexts it has ended.
	cancelWait = 5 * time.Second
	// farewellWait is how long a stop tries to reach the bus with the last results.
	farewellWait = 2 * time.Second
)

// errEmpty ends a worker that has UntilEmpty.
var errEmpty = errors.New("the queue is empty")

type worker struct {
	config
	queue    string
	handler  Handler
	consumer bus.Consumer
	values   context.Context // Run's context, without its end
	abort    context.CancelCauseFunc

	hand *hand
	due  *agenda

	// claiming keeps Release from handing back what a Claim has taken but not yet
	// put in the hand.
	claiming pace.Mutex
	// unsure is set when a reply was lost, and with it perhaps some deliveries.
	unsure atomic.Bool
	// failedAt is when a call to the bus last failed, in Unix nanoseconds.
	failedAt atomic.Int64
}

// Run works every lane of a queue until ctx ends, and then returns nil. It rides
// out outages of the bus, and returns an error only for bad arguments, a closed
// bus, or handlers that do not return.
//
// When ctx ends, Run takes no more jobs and hands back those that it has not
// started. Running handlers get the GracePeriod, and their results are reported.
func Run(ctx context.Context, b bus.Bus, queue string, handler Handler, options ...Option) error {
	cfg, err := newConfig(options)
	if b == nil || handler == nil {
		err = errors.New("it needs a bus and a handler")
	}
	if err = errors.Join(err, record.CheckQueueName(queue)); err != nil {
		return fmt.Errorf("worker: %w", err)
	}
	cfg.logger = cfg.logger.With("queue", queue)
	w := &worker{config: cfg, queue: queue, handler: handler, values: context.WithoutCancel(ctx), due: newAgenda()}
	w.hand = newHand(cfg.concurrency, w.runJobs)
	w.consumer = b.Join(bus.Membership{Queue: queue, Group: cfg.group, Name: consumerName(), Ordered: cfg.ordered})
	defer w.consumer.Close()
	return w.run(ctx)
}

// consumerName tells an operator which process holds a job.
func consumerName() string {
	host, _ := os.Hostname() // the random part alone makes the name unique
	return fmt.Sprintf("%s-%d-%s", host, os.Getpid(), rand.Text()[:10])
}

func (w *worker) run(ctx context.Context) error {
	intake, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	w.abort = abort
	upkeep, endUpkeep := context.WithCancel(w.values)
	defer endUpkeep()

	var taking, keeping sync.WaitGroup
	taking.Go(func() { w.readLoop(intake) })
	taking.Go(func() { w.sweepLoop(intake) })
	if w.untilEmpty {
		taking.Go(func() { abort(w.awaitEmpty(intake)) })
	}
	keeping.Go(func() { w.renewLoop(upkeep) })
	keeping.Go(func() { w.reportLoop(upkeep) })

	<-intake.Done()
	var err error
	if cause := context.Cause(intake); ctx.Err() == nil && !errors.Is(cause, errEmpty) {
		err = fmt.Errorf("worker: %w", cause)
	}
	w.hand.close()
	err = errors.Join(err, w.awaitHandlers())
	taking.Wait()
	endUpkeep()
	keeping.Wait()
	w.farewell()
	return err
}

func (w *worker) awaitHandlers() error {
	if w.hand.awaitIdle(w.gracePeriod) == 0 {
		return nil
	}
	w.hand.interruptAll()
	if n := w.hand.awaitIdle(cancelWait); n > 0 {
		return fmt.Errorf("worker: %d handlers of queue %s still run after their context ended; another worker will claim their jobs", n, w.queue)
	}
	return nil
}

// farewell reports the last results and hands everything else back.
func (w *worker) farewell() {
	ctx, cancel := context.WithTimeout(w.values, farewellWait)
	defer cancel()
	for retries := pace.Retries(); ; {
		err := w.report(ctx)
		if err == nil {
			err = w.consumer.Release(ctx, w.hand.holdings())
		}
		if err == nil || len(w.hand.holdings()) == 0 {
			return
		}
		if errors.Is(err, bus.ErrClosed) || !pace.Sleep(ctx, retries.NextBackOff()) {
			w.logger.Warn("worker stopped with results that the bus did not get; those jobs will run again", "error", err)
			return
		}
	}
}

// succeeded notes how a loop's call to the bus went.
func (w *worker) succeeded(ctx context.Context, l loop, err error) bool {
	switch {
	case ctx.Err() != nil:
		return err == nil
	case errors.Is(err, bus.ErrClosed):
		w.abort(err)
		return false
	case err != nil:
		w.failedAt.Store(time.Now().UnixNano())
	}
	if changed := w.monitor.record(l, err); changed && err != nil {
		w.logger.Warn("worker cannot use the bus, and keeps trying", "error", err)
	} else if changed {
		w.logger.Info("worker has the bus again")
	}
	return err == nil
}
