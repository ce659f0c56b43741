package torture

import (
	"context"
	"slices"
	"time"

	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/volume"
)

const (
	chaosTime = 10 * time.Second
	// maxSkew keeps two clocks well within the window of an idempotency key.
	maxSkew = time.Hour
)

// chaos brings trouble at random, and restarts what falls over, as a supervisor would.
func (w *world) chaos() {
	troubles := []func(){w.crash, w.crash, w.stopGracefully, w.freeze, w.failDisk, w.fillDisk, w.cutOff, w.stepClock, w.harmBus, w.harmBus, w.operate}
	if w.hasRemote {
		troubles = append(troubles, w.takeOver, w.takeOver, w.deposeSleeper, w.stallClaimant, w.compact, w.compact)
	}
	troubles = slices.DeleteFunc(troubles, func(func()) bool { return w.dice.chance(0.3) })
	for time.Since(w.began) < chaosTime && !w.failed() {
		w.restart()
		if time.Sleep(w.dice.upTo(700 * time.Millisecond)); len(troubles) > 0 && w.dice.chance(0.5) {
			oneOf(w.dice, troubles...)()
		}
	}
}

func (w *world) restart() {
	for _, m := range w.machines {
		if m.role != writerRole && m.running() == nil && w.dice.chance(0.3) {
			w.start(m, w.anyOpening(), w.perhapsDoom)
		}
	}
	if !slices.ContainsFunc(w.writers, func(m *machine) bool { return m.running() != nil }) {
		w.start(oneOf(w.dice, w.writers...), w.anyOpening(), w.perhapsDoom)
	}
}

func (w *world) anyOpening() opening {
	o := opening{takeover: w.dice.chance(0.8), onDemand: w.dice.chance(0.4), rollupInterval: oneOf(w.dice, 0, 0, 300*time.Millisecond)}
	if w.mayUseLocal && w.dice.chance(0.6) {
		o.durability = volume.Local
	}
	return o
}

// perhapsDoom has some processes die, or their disks fail, while they open.
func (w *world) perhapsDoom(p *process) {
	how := w.anyDeath()
	switch w.dice.intN(12) {
	case 0:
		p.arm(fuse{diskStep, w.dice.intN(120), func() { p.kill(how) }})
	case 1:
		p.arm(fuse{requestStep, w.dice.intN(60), func() { p.kill(how) }})
	case 2:
		p.arm(fuse{diskStep, w.dice.intN(120), func() { p.diskFails.Store(true) }})
	}
}

func (w *world) anyDeath() death {
	if w.hasRemote && w.dice.chance(0.2) {
		return machineLoss
	}
	return oneOf(w.dice, killed, powerLoss, powerLoss)
}

// anyMachine favours the writers that are running.
func (w *world) anyMachine() *machine {
	if p := w.newestWriter(); p != nil && w.dice.chance(0.6) {
		return p.m
	}
	return oneOf(w.dice, w.machines...)
}

// newestWriter returns the open writer with the highest claim, or nil.
func (w *world) newestWriter() (newest *process) {
	var claim uint64
	for _, m := range w.writers {
		if p := m.running(); p != nil && p.box.Load() != nil && p.box.Load().vol.Opening().Claim > claim {
			newest, claim = p, p.box.Load().vol.Opening().Claim
		}
	}
	return newest
}

// midWork has something happen to a process a few steps from now, unless calm comes first.
func (w *world) midWork(p *process, blast func()) {
	if p != nil {
		p.arm(fuse{step(w.dice.intN(int(steps))), w.dice.intN(oneOf(w.dice, 3, 30)), blast})
	}
}

func (w *world) crash() {
	m, how := w.anyMachine(), w.anyDeath()
	if p := m.running(); p != nil {
		w.midWork(p, func() { p.kill(how) })
		return
	}
	w.logf("%s %s", m.name, how)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.suffer(w, how, w.dice)
}

func (w *world) stopGracefully() {
	if p := w.anyMachine().running(); p != nil {
		p.logf("is told to stop")
		w.perhapsDoom(p)
		p.stop()
	}
}

func (w *world) freeze() {
	p, d := w.anyMachine().running(), w.dice.upTo(5*time.Second)
	w.midWork(p, func() { p.pause(d) })
}

func (w *world) failDisk() {
	p := w.anyMachine().running()
	w.midWork(p, func() { p.diskFails.Store(true) })
}

func (w *world) fillDisk() {
	m, free, d := w.anyMachine(), int64(w.dice.intN(oneOf(w.dice, 1, 8)*int(w.checkpointBytes))), w.dice.upTo(3*time.Second)
	w.logf("%s has %d bytes free for %v", m.name, free, d)
	m.free.Store(free)
	time.AfterFunc(d, func() { m.free.Store(diskBytes) })
}

func (w *world) cutOff() {
	m, d := w.anyMachine(), w.dice.upTo(4*time.Second)
	if w.hasRemote && w.dice.chance(0.6) {
		w.logf("%s loses the bucket for %v", m.name, d)
		m.bucketAway.cast(d)
	} else {
		w.logf("%s loses the bus for %v", m.name, d)
		m.busAway.cast(d)
	}
}

func (w *world) stepClock() {
	m, skew := w.anyMachine(), w.dice.upTo(2*maxSkew)-maxSkew
	w.logf("%s's clock is off by %v", m.name, skew)
	m.skew.Store(int64(skew))
}

func (w *world) harmBus() {
	faults := busfault.Of(w.bus)
	switch p := w.newestWriter(); {
	case w.dice.chance(0.2):
		w.logf("the bus forgets everything")
		faults.Forget()
	case w.dice.chance(0.3):
		rewind, d := faults.Save(), w.dice.upTo(4*time.Second)
		w.stragglers.Go(func() {
			time.Sleep(d)
			w.logf("the bus goes back by %v", d)
			rewind()
		})
	case p != nil:
		queue, part := oneOf(w.dice, queues...), oneOf(w.dice, busfault.Parts()...)
		w.logf("lane %s loses its %s", queue, part)
		faults.Lose(queue, p.box.Load().vol.Group(), part)
	}
}

// startRival starts a writer beside those that run, if a machine is free.
func (w *world) startRival(prepare func(*process)) *process {
	free := slices.DeleteFunc(slices.Clone(w.writers), func(m *machine) bool { return m.running() != nil })
	if len(free) == 0 {
		return nil
	}
	o := w.anyOpening()
	o.takeover = true
	return w.start(oneOf(w.dice, free...), o, prepare)
}

func (w *world) takeOver() { w.startRival(w.perhapsDoom) }

// deposeSleeper has a writer sleep, with a slot in hand, through a takeover and a clean-up.
func (w *world) deposeSleeper() {
	if p := w.newestWriter(); p != nil {
		p.arm(fuse{slotStep, 0, func() { p.pause(3 * time.Second) }})
		time.Sleep(300 * time.Millisecond)
		w.startRival(nil)
		time.Sleep(1500 * time.Millisecond)
		w.compact()
	}
}

// stallClaimant has a claim land after clean-up has freed its slot.
func (w *world) stallClaimant() {
	w.startRival(func(p *process) { p.arm(fuse{slotStep, 0, func() { p.pause(3 * time.Second) }}) })
	time.Sleep(2 * time.Second)
	w.compact()
}

// ask has the newest writer do something beside its work.
func (w *world) ask(what string, do func(context.Context, *box) error) {
	if p := w.newestWriter(); p != nil {
		p.logf("is asked to %s", what)
		w.stragglers.Go(func() {
			ctx, cancel := context.WithTimeout(p.ctx, 3*time.Second)
			defer cancel()
			p.vet(what, do(ctx, p.box.Load()))
		})
	}
}

func (w *world) compact() {
	w.ask("compact the bucket", func(ctx context.Context, b *box) error { return b.shadow.Compact(ctx) })
}

func (w *world) operate() {
	switch queue := oneOf(w.dice, queues...); w.dice.intN(5) {
	case 0:
		w.ask("redrive", func(ctx context.Context, b *box) error { return errorOf(b.outbox.RedriveAll(ctx, postQueue)) })
	case 1:
		w.ask("replay", func(ctx context.Context, b *box) error { return errorOf(b.outbox.Replay(ctx)) })
	case 2:
		w.ask("hydrate", func(ctx context.Context, b *box) error { return b.vol.Hydrate(ctx) })
	case 3:
		w.ask("pause "+queue, func(ctx context.Context, b *box) error { return b.outbox.Pause(ctx, queue) })
	case 4:
		w.ask("resume "+queue, func(ctx context.Context, b *box) error { return b.outbox.Resume(ctx, queue) })
	}
}

func errorOf[T any](_ T, err error) error { return err }
