package worker

import (
	"context"
	"sync"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
)

const (
	// A worker takes as many jobs ahead as it finishes in one aheadPeriod, up to
	// maxAhead, so that quick jobs come in large batches and slow ones are not hoarded.
	aheadPeriod = 25 * time.Millisecond
	maxAhead    = 1024
	// maxUnreported results stop the intake until the bus has taken them.
	maxUnreported = 4096
)

type stage uint8

const (
	queued   stage = iota
	running        // its handler has been called
	finished       // it has a result
	sending        // the bus may have that result
)

// task is a job in the hand.
type task struct {
	*bus.Delivery
	received time.Time
	stage    stage
	result   bus.Result
	ctx      jobContext
}

type taskKey struct {
	group branded.ID
	ref   bus.Ref
}

func (t *task) ref() bus.Ref { return bus.Ref{LSN: t.LSN, Job: t.Job} }
func (t *task) key() taskKey { return taskKey{t.Group, t.ref()} }

// handBack is the result that returns a job to the bus without using its attempt.
func (t *task) handBack(after time.Duration) bus.Result {
	return bus.Result{Ref: t.ref(), Outcome: bus.Delay, Attempts: t.Attempt - 1, After: after}
}

// hand has every job that the worker holds, and starts runners for them.
type hand struct {
	concurrency int
	runner      func()

	readRoom, sweepRoom pace.Bell // there is room for more jobs
	results             pace.Bell // there is a result to report
	idle                pace.Bell // the last runner has ended

	mu       sync.Mutex
	tasks    map[taskKey]*task
	queue    []*task // not started, oldest first
	outgoing []*task // finished, and not being sent
	busy     int     // tasks that are running
	runners  int
	starting bool // a runner has yet to ask for its first task
	closed   bool

	periodStart time.Time
	completed   int // since periodStart
	lastRate    int // in the period before
}

func newHand(concurrency int, runner func()) *hand {
	return &hand{
		concurrency: concurrency, runner: runner, tasks: make(map[taskKey]*task), periodStart: time.Now(),
		readRoom: pace.NewBell(), sweepRoom: pace.NewBell(), results: pace.NewBell(), idle: pace.NewBell(),
	}
}

// awaitRoom returns how many jobs to ask for, or 0 if ctx ends first.
func (h *hand) awaitRoom(ctx context.Context, bell pace.Bell) int {
	for ctx.Err() == nil {
		h.mu.Lock()
		if elapsed := time.Since(h.periodStart); elapsed >= aheadPeriod {
			h.lastRate = int(time.Duration(h.completed) * aheadPeriod / elapsed)
			h.periodStart, h.completed = time.Now(), 0
		}
		room := h.room()
		h.mu.Unlock()
		if room > 0 {
			return room
		}
		select {
		case <-bell:
		case <-ctx.Done():
		}
	}
	return 0
}

// room is 0 until a whole batch fits. Jobs that merely finish together do not count
// as quick: the first round of each period is left out.
func (h *hand) room() int {
	ahead := min(max(h.lastRate, h.completed-h.concurrency), maxAhead)
	room := h.concurrency + ahead - h.busy - len(h.queue)
	if room <= ahead/2 || len(h.outgoing) >= maxUnreported {
		return 0
	}
	return room
}

func (h *hand) offerRoom() {
	if h.room() > 0 {
		h.readRoom.Ring()
		h.sweepRoom.Ring()
	}
}

// add takes deliveries in. One for a job that is in the hand already, as after a
// rebuild of the lane, is answered by that job's result.
func (h *hand) add(deliveries []bus.Delivery) {
	if len(deliveries) == 0 {
		return
	}
	tasks, now := make([]task, len(deliveries)), time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range tasks {
		t := &tasks[i]
		t.Delivery, t.received = &deliveries[i], now
		if held := h.tasks[t.key()]; held != nil && held.stage != sending {
			continue
		}
		h.tasks[t.key()] = t
		if h.closed {
			h.finish(t, t.handBack(0))
		} else {
			h.queue = append(h.queue, t)
		}
	}
	h.recruit()
}

// recruit starts one more runner. Each starts the next, so that a batch of quick
// jobs does not cost a goroutine for each.
func (h *hand) recruit() {
	if len(h.queue) > 0 && h.runners < h.concurrency && !h.starting {
		h.runners++
		h.starting = true
		go h.runner()
	}
}

// next records a runner's last task, if it has had one, and gives it another,
// whose context will have the given deadline. After nil, the runner must end.
func (h *hand) next(parent context.Context, last *task, deadline time.Time) *task {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last == nil {
		h.starting = false
	} else {
		h.complete(last)
	}
	if len(h.queue) == 0 {
		h.retire()
		return nil
	}
	t := h.queue[0]
	h.queue[0], h.queue = nil, h.queue[1:]
	t.stage, t.ctx.parent, t.ctx.deadline = running, parent, deadline
	h.busy++
	h.recruit()
	return t
}

// abandon is next for a runner whose goroutine is ending in mid-task.
func (h *hand) abandon(last *task) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.complete(last)
	h.retire()
	h.recruit()
}

func (h *hand) retire() {
	if h.runners--; h.runners == 0 {
		h.idle.Ring()
	}
}

func (h *hand) complete(t *task) {
	h.busy--
	h.completed++
	t.ctx.release()
	t.Payload, t.Headers = nil, nil
	h.finish(t, t.result)
	h.offerRoom()
}

func (h *hand) finish(t *task, result bus.Result) {
	t.stage, t.result = finished, result
	if h.outgoing = append(h.outgoing, t); len(h.outgoing) == 1 {
		h.results.Ring()
	}
}

// takeResults returns the finished tasks. Each must be passed to sent or unsent.
func (h *hand) takeResults() []*task {
	h.mu.Lock()
	defer h.mu.Unlock()
	tasks := h.outgoing
	h.outgoing = nil
	for _, t := range tasks {
		t.stage = sending
	}
	return tasks
}

func (h *hand) sent(tasks []*task) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range tasks {
		if h.tasks[t.key()] == t {
			delete(h.tasks, t.key())
		}
	}
	h.offerRoom()
}

func (h *hand) unsent(tasks []*task) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range tasks {
		h.finish(t, t.result)
	}
}

// holdings lists every job in the hand.
func (h *hand) holdings() map[branded.ID][]bus.LSN {
	return h.list(func(*task) bool { return true })
}

// leases lists the jobs to renew, and counts those whose handler has ignored its
// time-out. These are left to be claimed by another worker.
func (h *hand) leases() (leases map[branded.ID][]bus.LSN, overdue int) {
	leases = h.list(func(t *task) bool {
		if deadline, ok := t.ctx.Deadline(); ok && t.stage == running && time.Since(deadline) > cancelWait {
			overdue++
			return false
		}
		return t.stage != sending
	})
	return leases, overdue
}

func (h *hand) list(keep func(*task) bool) map[branded.ID][]bus.LSN {
	h.mu.Lock()
	defer h.mu.Unlock()
	lsns := make(map[branded.ID][]bus.LSN)
	for _, t := range h.tasks {
		if keep(t) {
			lsns[t.Group] = append(lsns[t.Group], t.LSN)
		}
	}
	return lsns
}

// handBackOlder returns the jobs that have not started since before a time. The
// pace that they were taken for is over, so it must not take them again.
func (h *hand) handBackOlder(than time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.queue) > 0 && h.queue[0].received.Before(than) {
		h.finish(h.queue[0], h.queue[0].handBack(0))
		h.queue[0], h.queue = nil, h.queue[1:]
		h.completed, h.lastRate = 0, 0
	}
}

// interrupt ends the contexts of the running jobs that match.
func (h *hand) interrupt(match func(*task) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.tasks {
		if t.stage == running && match(t) {
			t.ctx.interrupt()
		}
	}
}

func (h *hand) interruptAll() { h.interrupt(func(*task) bool { return true }) }

// close hands back every job that has not started, now and from now on.
func (h *hand) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for _, t := range h.queue {
		h.finish(t, t.handBack(0))
	}
	h.queue = nil
}

// awaitIdle returns how many handlers still run after at most d.
func (h *hand) awaitIdle(d time.Duration) int {
	timeout := time.After(d)
	for expired := false; ; {
		h.mu.Lock()
		runners, busy := h.runners, h.busy
		h.mu.Unlock()
		if runners == 0 || expired {
			return busy
		}
		select {
		case <-h.idle:
		case <-timeout:
			expired = true
		}
	}
}
