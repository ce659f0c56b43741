package torture

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

const (
	simDir       = "/data/bank"
	shutdownTime = 10 * time.Second
	tellers      = 3
)

type role string

const (
	writerRole  role = "writer"
	replicaRole role = "replica"
	mailerRole  role = "mailer"
)

// machine outlives its processes, and runs one at a time.
type machine struct {
	name string
	role role

	skew, free          atomic.Int64 // of its clock and its disk
	bucketAway, busAway spell
	kept                vows // guarded by the witness

	mu       sync.Mutex
	disk     *simDisk
	process  *process // the last one
	diverged bool     // its next opening has the operator's word to set commits aside
}

// spell is a condition that ends by itself.
type spell struct{ until atomic.Int64 }

func (s *spell) cast(d time.Duration) { s.until.Store(time.Now().Add(d).UnixNano()) }
func (s *spell) active() bool         { return time.Now().UnixNano() < s.until.Load() }

// running returns the process that holds the machine, or nil.
func (m *machine) running() *process {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.process; p != nil && !p.dead.Load() {
		return p
	}
	return nil
}

// opening is what an operator chooses when starting a process.
type opening struct {
	durability         volume.Durability
	takeover, onDemand bool
	setAside           bool
	rollupInterval     time.Duration
}

// process is one run of a program that uses graftbox.
type process struct {
	opening
	w     *world
	m     *machine
	name  string
	dice  *dice
	disk  *simDisk
	store *faultstore.Store

	ctx    context.Context // ends when it is told to stop
	stop   context.CancelFunc
	box    atomic.Pointer[box] // set once it is open
	exited chan struct{}

	// A dead process may still be unwinding, on a disk of its own, and reaches nobody.
	dead        atomic.Bool
	diskFails   atomic.Bool
	pausedUntil atomic.Int64
	mu          sync.Mutex
	fuses       []*fuse
}

// box is what graftbox.Open would wire, had the simulated bucket and bus a URL.
type box struct {
	vol    *volume.Volume
	shadow *rollup.Shadow
	outbox *outbox.Outbox

	stopWork context.CancelFunc
	tellers  atomic.Int32 // that may yet commit
}

// start runs a process on a machine that has none. prepare may arm its fuses.
func (w *world) start(m *machine, o opening, prepare func(*process)) *process {
	serial := w.processes.Add(1)
	p := &process{opening: o, w: w, m: m, name: fmt.Sprintf("%s.%d", m.name, serial), dice: newDice(w.seed, serial), exited: make(chan struct{})}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.store = faultstore.Wrap(w.bucket)
	p.store.SetRule(p.storeFault)
	m.mu.Lock()
	m.process, m.disk.hooks, p.disk = p, p, m.disk
	p.setAside, m.diverged = m.diverged, false
	m.mu.Unlock()
	p.logf("starts: %v, takeover %t, on demand %t, set aside %t", o.durability, o.takeover, o.onDemand, p.setAside)
	if prepare != nil {
		prepare(p)
	}
	w.stragglers.Go(func() {
		defer close(p.exited)
		defer p.stop()
		p.run()
		p.kill(exit)
	})
	return p
}

type death string

const (
	exit        death = "exits"
	killed      death = "is killed"
	powerLoss   death = "loses power"
	machineLoss death = "loses its disk"
)

func (p *process) kill(how death) {
	m := p.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.dead.Load() {
		return
	}
	p.logf("%s", how)
	p.dead.Store(true)
	p.stop()
	m.disk = m.disk.afterKill()
	m.suffer(p.w, how, p.dice)
}

// suffer does to the disk what a death does. The caller holds the machine's lock.
func (m *machine) suffer(w *world, how death, d *dice) {
	switch how {
	case powerLoss:
		m.disk.losePower(d.fork())
	case machineLoss:
		m.disk = newSimDisk()
		w.witness.absolve(m)
	}
}

func (p *process) logf(format string, args ...any) {
	if !p.dead.Load() {
		p.w.logf(p.name+" "+format, args...)
	}
}

func (p *process) failf(format string, args ...any) { p.w.failf(p.name+": "+format, args...) }

// Write takes the engine's own log into the story.
func (p *process) Write(line []byte) (int, error) {
	p.logf("logs %s", line[:len(line)-1])
	return len(line), nil
}

func (p *process) showsOnlyFenced() bool {
	return !p.w.hasRemote || p.m.role == replicaRole || p.durability == volume.Replicated
}

// vet fails on an error that no injected fault can excuse: nothing here damages what is durable.
func (p *process) vet(what string, err error) {
	if !p.dead.Load() && (errors.Is(err, volume.ErrCorrupt) || errors.Is(err, rollup.ErrUnsafeStore) || errors.Is(err, errBooks)) {
		p.failf("%s: %v", what, err)
	}
}

func (p *process) run() {
	if p.m.role == mailerRole {
		p.vet("mailing", worker.Run(p.ctx, busClient{p.w.bus, p}, mailQueue, p.sendMail, p.workerOptions()...))
		return
	}
	var owed vows
	if p.m.role == writerRole {
		owed = p.w.witness.owed(p.m)
	}
	b, err := p.open()
	if err != nil {
		p.refused(err)
		return
	}
	p.logf("is open at LSN %d, claim %d", b.vol.Head(), b.vol.Opening().Claim)
	p.w.tally.openings.Add(1)
	var work sync.WaitGroup
	var working context.Context
	working, b.stopWork = context.WithCancel(p.ctx)
	work.Go(func() { p.auditAgainAndAgain(working, b.vol, owed) })
	if p.m.role == writerRole {
		p.serve(working, b, &work)
	}
	p.box.Store(b)
	select {
	case <-p.ctx.Done():
	case <-b.vol.Done():
		p.stopped(b.vol.Err())
	}
	b.stopWork()
	p.shutDown(b)
	work.Wait()
}

func (p *process) open() (*box, error) {
	w, b := p.w, new(box)
	logger := slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{Level: slog.LevelWarn}))
	options := volume.Options{
		Dir: simDir, Durability: p.durability, ReadOnly: p.m.role == replicaRole, OnDemand: p.onDemand,
		CommitTimeout: w.commitTimeout, Logger: logger,
		Knobs: &knobs.Knobs{
			FS: p.disk, CheckpointBytes: w.checkpointBytes, HistoryWrites: w.historyWrites,
			Now: func() time.Time { return time.Now().Add(time.Duration(p.m.skew.Load())) },
		},
	}
	if w.hasRemote {
		b.shadow = rollup.New(p.store, rollup.Options{
			Takeover: p.takeover, SetAsideDiverged: p.setAside, MinRollupInterval: p.rollupInterval,
			Retention: w.retention, MaxPollInterval: time.Second, Logger: logger,
		})
		options.Shadow = b.shadow
	}
	var err error
	if b.vol, err = volume.Open(p.ctx, options); err != nil {
		return nil, err
	}
	if b.outbox, err = outbox.Open(b.vol, busClient{w.bus, p}, outbox.Options{Window: w.window, Logger: logger}); err != nil {
		return nil, errors.Join(err, b.vol.Close())
	}
	return b, nil
}

func (p *process) refused(err error) {
	p.logf("cannot open: %v", err)
	p.vet("opening", err)
	p.m.mu.Lock()
	defer p.m.mu.Unlock()
	if !errors.Is(err, volume.ErrDiverged) || p.dead.Load() {
		return
	}
	if !p.w.mayUseLocal {
		p.failf("diverged, though nothing was acknowledged before the fence: %v", err)
	}
	p.w.tally.divergences.Add(1)
	p.w.witness.absolve(p.m)
	p.m.diverged = true
}

// stopped checks that a volume stops only for a reason.
func (p *process) stopped(err error) {
	p.vet("running", err)
	switch {
	case errors.Is(err, volume.ErrFenced):
		p.w.tally.fencings.Add(1)
	case errors.Is(err, syscall.EIO), errors.Is(err, syscall.ENOSPC):
		p.w.tally.diskFailures.Add(1)
	case !errors.Is(err, volume.ErrExpired) && !p.dead.Load():
		p.failf("stopped for no good reason: %v", err)
	}
}

func (p *process) shutDown(b *box) {
	for _, shutdown := range []func(context.Context) error{b.outbox.Shutdown, b.vol.Shutdown} {
		limit := shutdownTime
		if p.dead.Load() {
			limit = 0
		}
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		if err := shutdown(ctx); err != nil {
			p.logf("closes with: %v", err)
			p.vet("closing", err)
		}
		cancel()
	}
}

func (p *process) workerOptions() []worker.Option {
	options := []worker.Option{
		worker.Concurrency(4), worker.MaxAttempts(1000), worker.ClaimTimeout(2 * time.Second), worker.GracePeriod(time.Second),
		worker.Backoff(func(int) time.Duration { return 300 * time.Millisecond }), worker.Logger(slog.New(slog.DiscardHandler)),
	}
	if p.w.ordered {
		options = append(options, worker.Ordered())
	}
	return options
}

func (p *process) sendMail(ctx context.Context, job worker.Job) error {
	if !pace.Sleep(ctx, p.dice.upTo(p.w.mailTime)) {
		return ctx.Err()
	}
	p.w.witness.mail(p, job)
	return nil
}

func (p *process) serve(ctx context.Context, b *box, work *sync.WaitGroup) {
	for queue, handle := range map[string]outbox.TxHandler{
		mirrorQueue: mirror,
		postQueue:   func(_ context.Context, tx *volume.Tx, job worker.Job) error { return post(tx, job, p.w.cured.Load()) },
	} {
		work.Go(func() {
			// Like most programs, it ends when its workers do.
			if err := b.outbox.Work(ctx, queue, b.outbox.Handler(handle), p.workerOptions()...); err != nil {
				p.vet("working", err)
				p.logf("stops working: %v", err)
				p.stop()
			}
		})
	}
	// A deposed writer that nobody calls does not learn of it from a commit.
	idleFrom := time.Now().Add(p.dice.upTo(4 * chaosTime))
	b.tellers.Store(tellers)
	for range tellers {
		work.Go(func() {
			defer b.tellers.Add(-1)
			for pace.Sleep(ctx, p.dice.upTo(p.w.thinkTime)) && !p.w.calm.Load() && time.Now().Before(idleFrom) {
				_ = p.transfer(ctx, b.vol) // the witness has the outcome
			}
		})
	}
}

// transfer makes a new transfer, or retries one whose outcome is unknown.
func (p *process) transfer(ctx context.Context, vol *volume.Volume) error {
	id, retry := p.w.nextTransfer()
	if !p.w.calm.Load() && p.dice.chance(0.1) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.dice.upTo(p.w.requestTime+p.w.syncTime))
		defer cancel()
	}
	receipt, err := id.commit(ctx, vol)
	p.vet("committing", err)
	switch {
	case p.dead.Load():
		p.w.retryLater(id)
	case err == nil, retry && errors.Is(err, volume.ErrDuplicateJob):
		p.w.tally.transfers.Add(1)
		p.w.witness.acknowledged(p, id, receipt.LSN, p.showsOnlyFenced())
		if err == nil && !p.showsOnlyFenced() && p.dice.chance(0.1) && vol.WaitReplicated(ctx, receipt.LSN) == nil {
			p.w.witness.acknowledged(p, id, receipt.LSN, true)
		}
		if err == nil && !p.w.calm.Load() && p.dice.chance(0.2) {
			p.remind(ctx, vol, id)
		}
		return nil
	case errors.Is(err, volume.ErrDuplicateJob):
		p.failf("transfer %d is new, and was refused: %v", id, err)
	case retry || errors.Is(err, volume.ErrOutcomeUnknown):
		p.w.tally.unknownOutcomes.Add(1)
		p.w.retryLater(id)
	default:
		p.w.witness.refusal(p, id, err)
	}
	return err
}

// remind follows a transfer with a few commits of one plain job each, which share a record.
func (p *process) remind(ctx context.Context, vol *volume.Volume, id transferID) {
	var submitted []volume.Pending
	for range 3 {
		if pending, err := vol.Submit(ctx, volume.Change{Intents: []volume.Intent{id.reminder()}}); err == nil {
			submitted = append(submitted, pending)
		}
	}
	for _, pending := range submitted {
		if receipt, err := pending.Wait(ctx); err == nil && p.showsOnlyFenced() {
			p.w.witness.reminded(p, receipt)
		}
	}
}

func (p *process) auditAgainAndAgain(ctx context.Context, vol *volume.Volume, owed vows) {
	var last volume.LSN
	for wait := p.dice.upTo(time.Second); pace.Sleep(ctx, wait) && !p.w.calm.Load(); wait = p.dice.upTo(4 * time.Second) {
		last = max(last, vol.Head())
		if b, err := p.audit(ctx, vol, owed); err == nil && b.lsn < last {
			p.failf("a snapshot is at LSN %d, after the head was at %d", b.lsn, last)
		}
	}
}

func (p *process) audit(ctx context.Context, vol *volume.Volume, owed vows) (books, error) {
	b, err := audit(ctx, vol)
	if p.vet("auditing", err); err == nil {
		p.w.witness.read(p, b, owed)
	}
	return b, err
}
