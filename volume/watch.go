package volume

import (
	"maps"
	"slices"
	"sync"
)

// Watcher tells which queues have changed. It never blocks a writer.
type Watcher struct {
	// C receives when Take may have something.
	C <-chan struct{}

	v     *Volume
	wake  chan struct{}
	mu    sync.Mutex
	names map[string]struct{}
	muted map[string]bool
}

// Watch reports the queues with a change that is fenced from now on: intents
// that are new, scheduled or settled, a pause or a resume. Close the Watcher when done.
func (v *Volume) Watch() *Watcher {
	wake := make(chan struct{}, 1)
	w := &Watcher{C: wake, v: v, wake: wake, names: map[string]struct{}{}, muted: map[string]bool{}}
	v.lock()
	defer v.mu.Unlock()
	v.watchers = append(v.watchers, w)
	return w
}

// Take returns the queues that have changed since the last call.
func (w *Watcher) Take() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	names := slices.Collect(maps.Keys(w.names))
	clear(w.names)
	return names
}

// Mute drops a queue's changes until it is called again with false.
func (w *Watcher) Mute(queue string, muted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.muted[queue] = muted
}

// Close stops the Watcher.
func (w *Watcher) Close() {
	w.v.lock()
	defer w.v.mu.Unlock()
	w.v.watchers = slices.DeleteFunc(w.v.watchers, func(other *Watcher) bool { return other == w })
}

func (w *Watcher) tell(queues []*queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, q := range queues {
		if !w.muted[q.name] {
			w.names[q.name] = struct{}{}
		}
	}
	if len(w.names) > 0 {
		signal(w.wake)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// announce tells the watchers that the fenced head has moved. A queue with a
// later change stays listed, and is announced again. The caller holds mu.
func (v *Volume) announce(fenced LSN) {
	if len(v.queues.unannounced) == 0 {
		return
	}
	for _, w := range v.watchers {
		w.tell(v.queues.unannounced)
	}
	v.queues.unannounced = slices.DeleteFunc(v.queues.unannounced, func(q *queue) bool {
		q.unannounced = q.changedAt > fenced
		return !q.unannounced
	})
}
