package torture

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

// settleTime is how long anything may take once the faults have stopped.
const settleTime = 3 * time.Minute

// eventually tries until it gets nil, and returns the last error if it never does.
func (w *world) eventually(what string, try func() error) error {
	deadline := time.Now().Add(settleTime)
	for wait := 100 * time.Millisecond; ; wait += wait / 2 {
		err := try()
		if err == nil || w.failed() {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%v after the faults stopped, still waiting for %s: %w", settleTime, what, err)
		}
		time.Sleep(min(wait, 5*time.Second))
	}
}

// calmDown stops the faults, and checks that all comes right with no help but restarts.
func (w *world) calmDown() error {
	w.logf("the faults stop")
	w.calm.Store(true)
	for _, m := range w.machines {
		m.skew.Store(int64(maxSkew))
	}
	time.Sleep(5 * time.Second) // for the pauses and outages that have begun
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()

	var p *process
	if err := w.eventually("every job to settle", func() (err error) { p, err = w.settle(ctx); return err }); err != nil {
		return err
	}
	b := p.box.Load()
	final, err := p.audit(ctx, b.vol, w.witness.owed(p.m))
	if err != nil {
		return err
	}
	if err := errors.Join(final.checkSettled(w.witness.wasMailed), w.witness.checkReminders(), errorOf(b.vol.Verify(ctx, nil))); err != nil {
		return err
	}
	if err := w.eventually("the replicas", func() error { return w.checkReplicas(ctx, final) }); err != nil {
		return err
	}
	if err := w.checkRest(ctx, p); err != nil {
		return err
	}
	p.stop()
	<-p.exited
	return w.checkRestore(ctx, p.m, final)
}

// settle returns the writer once it has no job left.
func (w *world) settle(ctx context.Context) (*process, error) {
	for _, m := range w.machines {
		if m.role == mailerRole && m.running() == nil {
			w.start(m, opening{}, nil)
		}
	}
	p, err := w.provenWriter(ctx)
	if err != nil {
		return nil, err
	}
	b := p.box.Load()
	if b.tellers.Load() > 0 {
		return nil, fmt.Errorf("a teller of %s is still waiting", p.name)
	}
	for _, queue := range queues {
		if b.vol.Queue(queue).Paused {
			return nil, errors.Join(fmt.Errorf("%s was paused", queue), b.outbox.Resume(ctx, queue))
		}
	}
	for _, queue := range queues {
		if status := b.vol.Queue(queue); status.Ready+status.Scheduled > 0 {
			opening := b.vol.Opening()
			lane, err := w.bus.Inspect(ctx, bus.Lane{Queue: queue, Group: b.vol.Group()}, bus.Stamp{Claim: opening.Claim, Nonce: opening.Nonce})
			return nil, errors.Join(fmt.Errorf("%s has %+v, and the bus %+v", p.name, status, lane), err, b.vol.Health(), b.outbox.Health())
		}
	}
	if _, err := b.vol.Settle(ctx, nil); err != nil { // waits until the last settlement is fenced
		return nil, err
	}
	for e, err := range b.vol.Intents(ctx, postQueue, volume.Dead) {
		if err == nil && !idOf(e.Payload).transfer().poisoned {
			p.failf("the sound job of transfer %d is a dead letter: %s", idOf(e.Payload), e.Reason)
		}
	}
	w.cured.Store(true)
	if redriven, err := b.outbox.RedriveAll(ctx, postQueue); redriven > 0 || err != nil {
		return nil, errors.Join(errors.New("there were dead letters"), err)
	}
	return p, nil
}

// provenWriter returns the one writer that has shown, by a commit, that it holds the volume.
func (w *world) provenWriter(ctx context.Context) (*process, error) {
	for _, m := range w.writers {
		if p := m.running(); p != nil && p.box.Load() == nil {
			return nil, fmt.Errorf("%s is opening", p.name)
		}
	}
	p := w.newestWriter()
	if p == nil {
		w.start(oneOf(w.dice, w.writers...), opening{takeover: true}, nil)
		return nil, errors.New("no writer is open")
	}
	if w.proven == p {
		return p, p.ctx.Err()
	}
	vol := p.box.Load().vol
	if err := p.transfer(ctx, vol); err != nil {
		return nil, err
	}
	// A retry may have written nothing.
	if err := errors.Join(vol.SetPaused(ctx, mailQueue, true), vol.SetPaused(ctx, mailQueue, false), vol.WaitReplicated(ctx, vol.Head())); err != nil {
		return nil, err
	}
	w.proven = p
	return p, nil
}

func (w *world) checkReplicas(ctx context.Context, final books) (err error) {
	for _, m := range w.machines {
		if m.role != replicaRole {
			continue
		}
		switch p := m.running(); {
		case p == nil:
			err = errors.Join(err, fmt.Errorf("%s is opening", w.start(m, opening{}, nil).name))
		case p.box.Load() == nil || p.box.Load().vol.Head() < final.lsn:
			err = errors.Join(err, fmt.Errorf("%s is behind", p.name))
		default:
			b, auditErr := p.audit(ctx, p.box.Load().vol, nil)
			if errors.Is(auditErr, volume.ErrExpired) {
				p.stop() // clean-up has taken pages that it had not fetched
			} else if auditErr == nil && b.digest != final.digest {
				p.failf("its pages at LSN %d are not the writer's at %d", b.lsn, final.lsn)
			}
			err = errors.Join(err, auditErr)
		}
	}
	return err
}

// checkRest checks that a writer with nothing to do leaves little behind and sends nothing.
func (w *world) checkRest(ctx context.Context, p *process) error {
	b := p.box.Load()
	b.stopWork()
	w.stopAllBut(p)
	if w.hasRemote {
		if err := errors.Join(b.vol.Hydrate(ctx), b.shadow.Compact(ctx)); err != nil {
			return fmt.Errorf("compacting: %w", err)
		}
	}
	time.Sleep(settleTime)
	requests := p.store.Count()
	if time.Sleep(settleTime); p.store.Count() != requests {
		return fmt.Errorf("the idle writer sent the bucket %d requests", p.store.Count()-requests)
	}
	for _, queue := range queues {
		consumer := w.bus.Join(bus.Membership{Queue: queue, Name: "witness"})
		if backlog, err := consumer.Backlog(ctx); backlog.Unsettled || errors.Join(err, consumer.Close()) != nil {
			return errors.Join(fmt.Errorf("the bus still holds entries of %s", queue), err)
		}
	}
	// Each opening may leave claims, and a probe that it did not live to delete.
	objects, err := w.bucket.List(ctx, "", "", remote.MaxBatch)
	if limit := 8 + 2*int(w.processes.Load()); w.retention == rollup.NoRetention && len(objects) > limit {
		return fmt.Errorf("the bucket holds %d objects, and %d would do: %v", len(objects), limit, objects)
	}
	return errors.Join(err, b.vol.Health(), b.outbox.Health())
}

// checkRestore opens the closed volume once more: from the bucket alone, if there is one.
func (w *world) checkRestore(ctx context.Context, m *machine, final books) error {
	m.mu.Lock()
	if m.suffer(w, powerLoss, w.dice); w.hasRemote {
		m.suffer(w, machineLoss, w.dice)
	}
	m.mu.Unlock()
	if w.hasRemote {
		if _, err := rollup.Verify(ctx, w.bucket, nil); err != nil {
			return fmt.Errorf("verifying the bucket: %w", err)
		}
	}
	p := w.start(m, opening{onDemand: true}, nil)
	err := w.eventually("the last opening", func() error {
		if p.box.Load() == nil {
			return errors.New("it is not open")
		}
		return nil
	})
	if err != nil {
		return err
	}
	vol := p.box.Load().vol
	b, err := p.audit(ctx, vol, w.witness.owed(m))
	if err == nil && (b.digest != final.digest || unsettled(vol) > 0) {
		err = fmt.Errorf("the last opening differs from the writer that closed, and has %d jobs", unsettled(vol))
	}
	return err
}

func (w *world) stopAllBut(survivor *process) {
	for _, m := range w.machines {
		if p := m.running(); p != nil && p != survivor {
			p.kill(killed)
		}
	}
}
