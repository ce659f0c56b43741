package pace

import "sync"

// Mutex is a lock that may be held while waiting for a network or a timer. Under
// testing/synctest, a goroutine that waits for a sync.Mutex stops the clock, and
// with it the holder. The zero value is unlocked.
type Mutex struct {
	once sync.Once
	held chan struct{}
}

// Lock waits until the lock is free, and takes it.
func (m *Mutex) Lock() {
	m.once.Do(func() { m.held = make(chan struct{}, 1) })
	m.held <- struct{}{}
}

// Unlock frees a lock that is held.
func (m *Mutex) Unlock() { <-m.held }
