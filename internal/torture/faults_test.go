package torture

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/faultstore"
)

// This file is all that a simulated process can touch: its disk, the bucket and the bus.

const diskBytes = 1 << 30

var errNetwork = errors.New("injected network fault")

// step is a kind of moment at which a fuse can burn down.
type step int

const (
	diskStep    step = iota // before a write, a sync or a change of names
	syncStep                // between a write to the log and its sync
	requestStep             // before a request to the bucket, and before its answer
	slotStep                // before the PUT of a slot
	busStep                 // before a call of the bus, and before its answer
	steps
)

// fuse makes something happen in the middle of a process's work, where no timer could put it.
type fuse struct {
	step  step
	left  int
	blast func()
}

func (p *process) arm(f fuse) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fuses = append(p.fuses, &f)
}

func (p *process) pass(s step) {
	if p.w.calm.Load() {
		return
	}
	var blasts []func()
	p.mu.Lock()
	for _, f := range p.fuses {
		if f.step == s {
			if f.left--; f.left == -1 {
				blasts = append(blasts, f.blast)
			}
		}
	}
	p.mu.Unlock()
	for _, blast := range blasts {
		blast()
	}
}

// pause stops the process at its next sync, request or answer. Its timers run
// on, so it wakes to deadlines that have passed, as a real one does.
func (p *process) pause(d time.Duration) {
	p.logf("pauses for %v", d)
	p.pausedUntil.Store(time.Now().Add(d).UnixNano())
}

func (p *process) pauseLeft() time.Duration { return time.Until(time.Unix(0, p.pausedUntil.Load())) }

func (p *process) sitOutPause() { time.Sleep(p.pauseLeft()) }

// parksPebble reports whether a failure here would park a goroutine for good,
// which a bubble does not allow. The volume's own tests fail these files.
func parksPebble(name string) bool {
	isParent := strings.HasPrefix(simDir, name)
	return isParent || strings.Contains(name, "/index") && !strings.HasSuffix(name, ".sst")
}

func (p *process) beforeDiskOp(op diskOp, name string, growth int) error {
	if op == opSync && strings.HasPrefix(name, simDir+"/log/") {
		// Only here does the disk take time: elsewhere a caller may hold a mutex, which stops the bubble's clock.
		time.Sleep(p.dice.upTo(p.w.syncTime))
		p.pass(syncStep)
		p.sitOutPause()
	}
	p.pass(diskStep)
	if p.dead.Load() || parksPebble(name) {
		return nil
	}
	var errno syscall.Errno
	switch {
	case p.diskFails.Swap(false) && !p.w.calm.Load():
		errno = syscall.EIO
	case growth > 0 && p.m.free.Add(-int64(growth)) < 0:
		errno = syscall.ENOSPC
	default:
		return nil
	}
	p.logf("meets %q at %s", errno, name)
	return &fs.PathError{Op: "write", Path: name, Err: errno}
}

func (p *process) freeBytes() uint64 { return uint64(max(p.m.free.Load(), 0)) }

// storeFault picks what happens to a request to the bucket.
func (p *process) storeFault(request faultstore.Request) faultstore.Fault {
	if request.Op == faultstore.Put && strings.HasPrefix(request.Key, "slots/") {
		p.pass(slotStep)
	}
	if p.pass(requestStep); p.dead.Load() {
		return faultstore.Fault{Hang: true}
	}
	fault := faultstore.Fault{Delay: time.Millisecond + p.dice.upTo(p.w.requestTime), After: func() {
		p.pass(requestStep)
		p.sitOutPause()
	}}
	if left := p.pauseLeft(); left > 0 {
		resumed := make(chan struct{})
		time.AfterFunc(left, func() { close(resumed) })
		fault.Delay, fault.Hold = 0, resumed
	}
	if p.m.bucketAway.active() {
		fault.Err = faultstore.ErrInjected
	} else if !p.w.calm.Load() && p.dice.chance(p.w.storeFaultRate) {
		p.spoil(request, &fault)
	}
	return fault
}

func (p *process) spoil(request faultstore.Request, fault *faultstore.Fault) {
	switch p.dice.intN(8) {
	case 0:
		fault.Err = faultstore.ErrInjected
	case 1:
		fault.LoseReply = true
	case 2:
		fault.Duplicate, fault.CutBody = true, true
	case 3:
		fault.Delay += p.dice.upTo(2 * time.Second)
	case 4:
		fault.Hang = p.dice.chance(0.2)
	case 5: // it seems to fail, and lands later
		fault.Err = faultstore.ErrInjected
		fallthrough
	default: // a copy lands later, when clean-up may have freed its key
		p.w.deliverLate(request, p.dice.upTo(3*time.Second))
	}
}

func (w *world) deliverLate(request faultstore.Request, delay time.Duration) {
	data, keys := slices.Clone(request.Data), slices.Clone(request.Keys)
	w.stragglers.Go(func() {
		// Nobody is left to hear the answer.
		switch time.Sleep(delay); request.Op {
		case faultstore.Put:
			_ = w.bucket.Put(context.Background(), request.Key, data, request.Condition)
		case faultstore.Delete:
			_ = w.bucket.Delete(context.Background(), keys)
		}
	})
}

// overBus makes a call of the bus, which may be lost on its way there or back.
func overBus[T any](p *process, call func() (T, error)) (T, error) {
	var none T
	lost := func() bool {
		p.pass(busStep)
		p.sitOutPause()
		return p.dead.Load() || p.m.busAway.active() || !p.w.calm.Load() && p.dice.chance(p.w.busFaultRate)
	}
	if time.Sleep(p.dice.upTo(p.w.busTime)); lost() {
		return none, errNetwork
	}
	result, err := call()
	if lost() {
		return none, errNetwork
	}
	return result, err
}

func tellBus(p *process, call func() error) error {
	_, err := overBus(p, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// busClient is one process's connection to the bus.
type busClient struct {
	bus.Bus
	p *process
}

func (c busClient) Admit(ctx context.Context, lane bus.Lane, stamp bus.Stamp, top bus.LSN, entries []bus.Entry) (int, error) {
	return overBus(c.p, func() (int, error) {
		for _, e := range entries {
			c.p.w.witness.published(c.p, e)
		}
		return c.Bus.Admit(ctx, lane, stamp, top, entries)
	})
}

func (c busClient) Inspect(ctx context.Context, lane bus.Lane, stamp bus.Stamp) (bus.State, error) {
	return overBus(c.p, func() (bus.State, error) { return c.Bus.Inspect(ctx, lane, stamp) })
}

func (c busClient) Scan(ctx context.Context, lane bus.Lane, stamp bus.Stamp, after bus.LSN, limit int) ([]bus.Ref, error) {
	return overBus(c.p, func() ([]bus.Ref, error) { return c.Bus.Scan(ctx, lane, stamp, after, limit) })
}

func (c busClient) Remove(ctx context.Context, lane bus.Lane, stamp bus.Stamp, removal bus.Removal) (bool, error) {
	return overBus(c.p, func() (bool, error) { return c.Bus.Remove(ctx, lane, stamp, removal) })
}

func (c busClient) Rebuild(ctx context.Context, lane bus.Lane, stamp bus.Stamp) error {
	return tellBus(c.p, func() error { return c.Bus.Rebuild(ctx, lane, stamp) })
}

func (c busClient) Restamp(ctx context.Context, lane bus.Lane, from, to bus.Stamp) error {
	return tellBus(c.p, func() error { return c.Bus.Restamp(ctx, lane, from, to) })
}

func (c busClient) Join(membership bus.Membership) bus.Consumer {
	return busConsumer{c.Bus.Join(membership), c.p}
}

type busConsumer struct {
	bus.Consumer
	p *process
}

func (c busConsumer) Read(ctx context.Context, limit int) ([]bus.Delivery, error) {
	return overBus(c.p, func() ([]bus.Delivery, error) { return c.Consumer.Read(ctx, limit) })
}

func (c busConsumer) Claim(ctx context.Context, request bus.ClaimRequest) (bus.Claimed, error) {
	return overBus(c.p, func() (bus.Claimed, error) { return c.Consumer.Claim(ctx, request) })
}

func (c busConsumer) Renew(ctx context.Context, group branded.ID, lsns []bus.LSN) ([]bus.LSN, error) {
	return overBus(c.p, func() ([]bus.LSN, error) { return c.Consumer.Renew(ctx, group, lsns) })
}

func (c busConsumer) Finish(ctx context.Context, group branded.ID, results []bus.Result) error {
	return tellBus(c.p, func() error { return c.Consumer.Finish(ctx, group, results) })
}

func (c busConsumer) Release(ctx context.Context, keep map[branded.ID][]bus.LSN) error {
	return tellBus(c.p, func() error { return c.Consumer.Release(ctx, keep) })
}
