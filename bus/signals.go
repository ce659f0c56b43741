package bus

import (
	"slices"
	"sync"

	"github.com/graftbox/graftbox/internal/pace"
)

// signals tells one part of a process at once what another did through the same Bus.
type signals struct {
	committers listeners // hear of reports
	consumers  listeners // hear of something new to read; with no group, in any lane of the queue
}

func (s *signals) Notify(lane Lane, c chan struct{}) (stop func()) { return s.committers.add(lane, c) }

func (s *signals) wakeConsumers(lane Lane) {
	s.consumers.ring(lane)
	s.consumers.ring(Lane{Queue: lane.Queue})
}

type listeners struct {
	mu    sync.Mutex
	bells map[Lane][]pace.Bell
}

func (l *listeners) add(lane Lane, bell pace.Bell) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bells == nil {
		l.bells = make(map[Lane][]pace.Bell)
	}
	l.bells[lane] = append(l.bells[lane], bell)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.bells[lane] = slices.DeleteFunc(l.bells[lane], func(other pace.Bell) bool { return other == bell })
		if len(l.bells[lane]) == 0 {
			delete(l.bells, lane)
		}
	}
}

func (l *listeners) ring(lane Lane) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, bell := range l.bells[lane] {
		bell.Ring()
	}
}
