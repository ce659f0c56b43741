package torture

import (
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// vows are transfers that must be in the books, each with the reason.
type vows map[transferID]string

func (v vows) add(id transferID, reason string) {
	if v[id] == "" {
		v[id] = reason
	}
}

func (v vows) check(b books) error {
	for id, reason := range v {
		if !b.has(id) {
			return fmt.Errorf("transfer %d is not in the books at LSN %d, though it %s", id, b.lsn, reason)
		}
	}
	return nil
}

// witness remembers what the simulated processes were told, and holds the engine to it.
// It hears nothing from a process that has been killed.
type witness struct {
	mu sync.Mutex
	// kept must survive everything. What was acknowledged under Local is kept by its machine.
	kept    vows
	refused map[transferID]error
	mailed  map[transferID]bool
	// The reminders that were acknowledged, and those that were mailed.
	remindersOwed, remindersSent map[branded.ID]bool
	// There is one fenced history, so each of these has one value for a key.
	commits map[volume.LSN]transferID
	digests map[volume.LSN]uint64
	jobs    map[volume.LSN]branded.ID
}

func newWitness() *witness {
	return &witness{
		kept: vows{}, refused: map[transferID]error{}, mailed: map[transferID]bool{},
		remindersOwed: map[branded.ID]bool{}, remindersSent: map[branded.ID]bool{},
		commits: map[volume.LSN]transferID{}, digests: map[volume.LSN]uint64{}, jobs: map[volume.LSN]branded.ID{},
	}
}

func (w *witness) hear(p *process, note func() error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.dead.Load() {
		return
	}
	if err := note(); err != nil {
		p.failf("%v", err)
	}
}

func agree[V comparable](known map[volume.LSN]V, lsn volume.LSN, value V, what string) error {
	if earlier, ok := known[lsn]; ok && earlier != value {
		return fmt.Errorf("two histories were fenced: LSN %d had the %s %v, and now has %v", lsn, what, earlier, value)
	}
	known[lsn] = value
	return nil
}

// acknowledged takes an LSN of 0 from a retry that was told of its first try.
func (w *witness) acknowledged(p *process, id transferID, lsn volume.LSN, fenced bool) {
	w.hear(p, func() error {
		reason := fmt.Sprintf("was acknowledged to %s at LSN %d", p.name, lsn)
		if !fenced {
			p.m.kept.add(id, reason)
			return nil
		}
		if w.kept.add(id, reason); lsn == 0 {
			return nil
		}
		return agree(w.commits, lsn, id, "transfer")
	})
}

func (w *witness) refusal(p *process, id transferID, err error) {
	w.hear(p, func() error {
		w.refused[id] = err
		return nil
	})
}

func (w *witness) published(p *process, e bus.Entry) {
	w.hear(p, func() error {
		w.kept.add(idOf(e.Payload), "was sent to the bus by "+p.name)
		return agree(w.jobs, e.LSN, e.Job, "job")
	})
}

func (w *witness) mail(p *process, job worker.Job) {
	w.hear(p, func() error {
		if job.Name == "" {
			w.remindersSent[job.ID] = true
		} else {
			w.mailed[idOf(job.Payload)] = true
		}
		return nil
	})
}

func (w *witness) reminded(p *process, receipt volume.Receipt) {
	w.hear(p, func() error {
		w.remindersOwed[receipt.JobID(0)] = true
		return agree(w.jobs, receipt.FirstIntent, receipt.JobID(0), "job")
	})
}

func (w *witness) checkReminders() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for job := range w.remindersOwed {
		if !w.remindersSent[job] {
			return fmt.Errorf("the reminder %s was acknowledged, and is lost", job)
		}
	}
	return nil
}

func (w *witness) wasMailed(id transferID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.mailed[id]
}

// owed returns what a writer that opens on m from now on must find.
func (w *witness) owed(m *machine) vows {
	w.mu.Lock()
	defer w.mu.Unlock()
	owed := maps.Clone(w.kept)
	maps.Copy(owed, m.kept)
	return owed
}

// absolve lets m lose what only it had.
func (w *witness) absolve(m *machine) {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(m.kept)
}

// read checks a snapshot. To have been read binds as much as to have been acknowledged.
func (w *witness) read(p *process, b books, owed vows) {
	w.hear(p, func() error {
		kept, reason := w.kept, fmt.Sprintf("was read by %s at LSN %d", p.name, b.lsn)
		if !p.showsOnlyFenced() {
			kept = p.m.kept
		}
		for _, id := range b.transfers() {
			if err := w.refused[id]; err != nil {
				return fmt.Errorf("transfer %d is in the books, though it was refused: %w", id, err)
			}
			kept.add(id, reason)
		}
		if !p.showsOnlyFenced() {
			return owed.check(b)
		}
		return errors.Join(owed.check(b), agree(w.digests, b.lsn, b.digest, "digest"))
	})
}
