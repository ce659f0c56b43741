package store

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/graftbox/graftbox/internal/record"
)

const (
	cacheShardBits = 4
	// cacheEntryBytes is what the map and the list spend on one entry.
	cacheEntryBytes = 144
)

// Cache holds Pebble's blocks, and in front of them the values of recently read
// pages: a small page's bytes, or a large one's pointer. A large page's body
// takes its pointer's place only where there is room to spare, so that reads of
// more than fits do not churn it. Stores may share one.
type Cache struct {
	blocks     *pebble.Cache
	shardBytes int64
	shards     [1 << cacheShardBits]cacheShard
	lastOwner  atomic.Uint64
}

type cacheShard struct {
	mu    sync.Mutex
	lru   *simplelru.LRU[cacheKey, cacheEntry]
	bytes int64
}

type cacheKey struct {
	owner uint64
	idx   record.PageIdx
}

// cacheEntry is a page's value in every version from since to the newest.
type cacheEntry struct {
	raw   []byte
	body  bool // raw is the page itself, not its Pebble value
	since uint64
}

// NewCache returns a Cache that grows to about the given size.
func NewCache(bytes int64) *Cache {
	c := &Cache{blocks: pebble.NewCache(bytes / 4), shardBytes: (bytes - bytes/4) >> cacheShardBits}
	for i := range c.shards {
		shard := &c.shards[i]
		shard.lru, _ = simplelru.NewLRU(math.MaxInt, func(_ cacheKey, e cacheEntry) { // fails only for a size below 1
			shard.bytes -= cacheEntryBytes + int64(len(e.raw))
		})
	}
	return c
}

// Close frees the cache once the stores that use it are closed.
func (c *Cache) Close() { c.blocks.Unref() }

func (c *Cache) shard(key cacheKey) *cacheShard {
	const goldenRatio = 0x9e3779b97f4a7c15
	return &c.shards[(uint64(key.idx)+key.owner)*goldenRatio>>(64-cacheShardBits)]
}

// pageCache is one store's part of a Cache.
type pageCache struct {
	*Cache
	owner uint64
	// newest is the only generation whose reads may be added. A batch raises it
	// before it drops the pages that it changes, so no old value can slip back in.
	newest atomic.Uint64
	used   atomic.Bool
}

func (c *pageCache) get(idx record.PageIdx, generation uint64) (cacheEntry, bool) {
	key := cacheKey{c.owner, idx}
	shard := c.shard(key)
	shard.mu.Lock()
	entry, ok := shard.lru.Get(key)
	shard.mu.Unlock()
	return entry, ok && entry.since <= generation
}

func (c *pageCache) add(idx record.PageIdx, generation uint64, raw []byte) {
	c.used.Store(true)
	key := cacheKey{c.owner, idx}
	shard := c.shard(key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if generation != c.newest.Load() || shard.lru.Contains(key) {
		return
	}
	shard.lru.Add(key, cacheEntry{raw: raw, since: generation})
	shard.bytes += cacheEntryBytes + int64(len(raw))
	for shard.bytes > c.shardBytes {
		shard.lru.RemoveOldest()
	}
}

// offerBody is given the body of a page whose pointer was just found in the cache.
func (c *pageCache) offerBody(idx record.PageIdx, generation uint64, body []byte) {
	key := cacheKey{c.owner, idx}
	shard := c.shard(key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if generation != c.newest.Load() || shard.bytes+int64(len(body)) > c.shardBytes {
		return
	}
	if entry, ok := shard.lru.Peek(key); ok {
		shard.lru.Add(key, cacheEntry{raw: slices.Clone(body), body: true, since: entry.since})
		shard.bytes += int64(len(body) - len(entry.raw))
	}
}

// advance drops the pages that the given generation changes.
func (c *pageCache) advance(generation uint64, changed []record.PageIdx) {
	c.newest.Store(generation)
	if !c.used.Load() {
		return
	}
	for _, idx := range changed {
		key := cacheKey{c.owner, idx}
		shard := c.shard(key)
		shard.mu.Lock()
		shard.lru.Remove(key)
		shard.mu.Unlock()
	}
}
