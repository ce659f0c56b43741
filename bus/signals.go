package bus

import (
	"slices"
	"sync"
)

// signals tells one part of a process at once what another did through the same
// Bus. A lane is signalled when it gets reports. A queue, written as a Lane with
// no group, is signalled when its consumers have something new to look at.
type signals struct {
	mu        sync.Mutex
	listeners map[Lane][]chan<- struct{}
}

func (s *signals) Notify(lane Lane, c chan<- struct{}) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listeners == nil {
		s.listeners = make(map[Lane][]chan<- struct{})
	}
	s.listeners[lane] = append(s.listeners[lane], c)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.listeners[lane] = slices.DeleteFunc(s.listeners[lane], func(other chan<- struct{}) bool { return other == c })
		if len(s.listeners[lane]) == 0 {
			delete(s.listeners, lane)
		}
	}
}

func (s *signals) signal(lane Lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.listeners[lane] {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}
