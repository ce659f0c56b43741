package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/graftbox/graftbox/bus"
)

// maxReasonBytes bounds what a dead letter keeps of its error.
const maxReasonBytes = 1024

var (
	errExited     = errors.New("the handler ended its goroutine without returning")
	errWorkerLost = errors.New("its attempts are used up, the last by a worker that died or fell silent")
)

// runJobs is a runner. It runs jobs from the hand until none is queued.
func (w *worker) runJobs() {
	var t *task
	defer func() {
		if t != nil { // runtime.Goexit, as from a test's FailNow
			t.result = w.bury(t, errExited, t.Attempt)
			w.hand.abandon(t)
		}
	}()
	for {
		var deadline time.Time
		if w.timeout > 0 {
			deadline = time.Now().Add(w.timeout)
		}
		if t = w.hand.next(w.values, t, deadline); t == nil {
			return
		}
		w.attempt(&t.ctx, t)
	}
}

// attempt sets t.result. It contains a panic in any of the user's code, which
// includes the back-off function and the methods of the handler's error.
func (w *worker) attempt(ctx context.Context, t *task) {
	if t.Attempt > w.maxAttempts {
		t.result = w.bury(t, errWorkerLost, t.Attempt-1)
		return
	}
	defer func() {
		if p := recover(); p != nil {
			t.result = w.bury(t, fmt.Errorf("panic in the back-off function or an error's method: %v", p), t.Attempt)
		}
	}()
	t.result = w.judge(ctx, t, w.call(ctx, t))
}

func (w *worker) call(ctx context.Context, t *task) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
			w.logger.Error("handler panicked", "job", t.Job, "panic", p, "stack", string(debug.Stack()))
		}
	}()
	job := newJob(w.queue, t.Delivery)
	if w.derive != nil {
		ctx = w.derive(ctx, job)
	}
	return w.handler(ctx, job)
}

// judge decides what follows from a handler's error.
func (w *worker) judge(ctx context.Context, t *task, err error) bus.Result {
	if err == nil {
		w.monitor.done.Add(1)
		return bus.Result{Ref: t.ref(), Outcome: bus.Done}
	}
	if errors.Is(ctx.Err(), context.Canceled) { // by the worker: not the job's fault
		return t.handBack(0)
	}
	if after, ok := IsSnooze(err); ok {
		w.monitor.snoozed.Add(1)
		return t.handBack(after)
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("timed out after %v: %w", w.timeout, err)
	}
	if IsPermanent(err) || t.Attempt >= w.maxAttempts {
		return w.bury(t, err, t.Attempt)
	}
	after := max(w.backoff(t.Attempt), 0)
	w.monitor.failed.Add(1)
	w.logger.Warn("job failed, and will be tried again", "job", t.Job, "attempt", t.Attempt, "after", after, "error", err)
	return bus.Result{Ref: t.ref(), Outcome: bus.Delay, Attempts: t.Attempt, After: after}
}

func (w *worker) bury(t *task, err error, attempts int) bus.Result {
	reason := err.Error()
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "?")
	w.monitor.dead.Add(1)
	w.logger.Error("job is a dead letter", "job", t.Job, "attempts", attempts, "error", reason)
	return bus.Result{Ref: t.ref(), Outcome: bus.Dead, Attempts: attempts, Reason: reason}
}
