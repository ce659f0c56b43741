package rollup

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// cache keeps the most recently used values up to a number of bytes.
type cache[K comparable, V any] struct {
	mu          sync.Mutex
	values      *simplelru.LRU[K, V]
	size        func(V) int
	used, limit int
}

func newCache[K comparable, V any](limit int, size func(V) int) *cache[K, V] {
	const overhead = 160
	c := &cache[K, V]{limit: limit, size: func(v V) int { return overhead + size(v) }}
	// Only a count below one fails.
	c.values, _ = simplelru.NewLRU(math.MaxInt, func(_ K, v V) { c.used -= c.size(v) })
	return c
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.values.Get(key)
}

func (c *cache[K, V]) add(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values.Remove(key)
	c.values.Add(key, value)
	for c.used += c.size(value); c.used > c.limit; {
		c.values.RemoveOldest()
	}
}

func (c *cache[K, V]) remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values.Remove(key)
}

func (c *cache[K, V]) purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values.Purge()
}
