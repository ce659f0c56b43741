package bus

import (
	"maps"
	"slices"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/busfault"
)

// Tests reach these methods through internal/busfault.
var _ busfault.Faults = (*memory)(nil)

func (m *memory) Fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.err = err
}

func (m *memory) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.queues)
}

func (m *memory) Save() (rewind func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	saved := cloneQueues(m.queues)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.queues = cloneQueues(saved)
	}
}

func (m *memory) Lose(queue string, group branded.ID, part busfault.Part) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	switch l := m.lane(Lane{queue, group}); part {
	case busfault.Stream:
		l.dropStream()
	case busfault.Entries:
		l.entries = l.entries[(len(l.entries)+1)/2:]
	case busfault.Group:
		l.dropGroup()
	case busfault.Consumers:
		clear(l.pending)
	case busfault.Listing:
		l.listed = false
	case busfault.Stamp:
		l.stamp = nil
	case busfault.Reports:
		l.reports = nil
	case busfault.Attempts:
		clear(l.attempts)
	case busfault.Delayed:
		l.dropDelayed()
	case busfault.Order:
		l.dropOrder()
	}
}

func cloneQueues(queues map[string][]*memoryLane) map[string][]*memoryLane {
	clones := make(map[string][]*memoryLane, len(queues))
	for queue, lanes := range queues {
		for _, l := range lanes {
			c := *l
			c.entries, c.reports = slices.Clone(l.entries), slices.Clone(l.reports)
			c.pending, c.attempts = maps.Clone(l.pending), maps.Clone(l.attempts)
			c.dueAt, c.timed = maps.Clone(l.dueAt), l.timed.Copy()
			c.lineOf, c.lines = maps.Clone(l.lineOf), make(map[string][]LSN, len(l.lines))
			for name, line := range l.lines {
				c.lines[name] = slices.Clone(line)
			}
			clones[queue] = append(clones[queue], &c)
		}
	}
	return clones
}
