package graftbox

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// Shared lets many boxes use one cache, one client for each bus URL, and one
// client for each S3 endpoint. The zero value is ready to use, and must not be copied.
type Shared struct {
	// CacheBytes is the size of the cache. Zero means volume.DefaultCacheBytes.
	CacheBytes int64

	clients remote.Clients

	mu     sync.Mutex
	cache  *volume.Cache
	buses  map[string]bus.Bus
	boxes  int
	closed bool
}

var errSharedClosed = fmt.Errorf("the Shared value has been closed: %w", volume.ErrClosed)

// Bus returns the bus that boxes with this Options.Bus publish to, so that one
// worker.Run can serve them all. Do not close it.
func (s *Shared) Bus(url string) (bus.Bus, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errSharedClosed
	}
	if b := s.buses[url]; b != nil {
		return b, nil
	}
	b, err := bus.Open(url)
	if err != nil {
		return nil, err
	}
	if s.buses == nil {
		s.buses = map[string]bus.Bus{}
	}
	s.buses[url] = b
	return b, nil
}

// Close refuses new boxes, and frees everything once the last open one has closed.
func (s *Shared) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.freeIfUnused()
}

// join counts one more box, which must call leave, and returns its cache.
func (s *Shared) join() (*volume.Cache, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, errSharedClosed
	case s.CacheBytes < 0:
		return nil, errors.New("a negative CacheBytes was given: use 0 for the default")
	case s.cache == nil:
		s.cache = volume.NewCache(cmp.Or(s.CacheBytes, volume.DefaultCacheBytes))
	}
	s.boxes++
	return s.cache, nil
}

func (s *Shared) leave() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.boxes--
	return s.freeIfUnused()
}

func (s *Shared) freeIfUnused() error {
	if !s.closed || s.boxes > 0 {
		return nil
	}
	err := s.clients.Close()
	for _, b := range s.buses {
		err = errors.Join(err, b.Close())
	}
	if s.cache != nil {
		s.cache.Close()
	}
	s.cache, s.buses = nil, nil
	return err
}
