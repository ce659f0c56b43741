package branded

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	epochMillis  = 1704067200000 // 2024-01-01T00:00:00Z
	sequenceBits = 12
	nodeBits     = 10
	timeShift    = nodeBits + sequenceBits
	maxMillis    = MaxSnowflake >> timeShift
)

// A Minter hands out snowflakes that always rise, whatever the clock does. It
// is safe for concurrent use.
//
// Past 4,096 ids in a millisecond the sequence carries into the node bits, so
// minting never waits for the clock. Ids from one Minter are unique; the random
// node only makes a clash between two Minters unlikely.
type Minter struct {
	node uint64
	last atomic.Uint64
}

// NewMinter returns a Minter with a random node.
func NewMinter() *Minter { return &Minter{node: rand.Uint64N(1 << nodeBits)} }

// Mint returns an id that is newer than every id that m has minted.
func (m *Minter) Mint(brand string, now time.Time) (ID, error) {
	return New(brand, m.Reserve(1, now))
}

// Reserve takes n consecutive snowflakes and returns the first.
func (m *Minter) Reserve(n int, now time.Time) uint64 {
	millis := min(max(now.UnixMilli()-epochMillis, 0), maxMillis)
	floor := uint64(millis)<<timeShift | m.node<<sequenceBits
	for {
		last := m.last.Load()
		first := max(last+1, floor)
		if m.last.CompareAndSwap(last, first+uint64(n)-1) {
			return first
		}
	}
}

// Last returns the highest snowflake that m has handed out or been raised to.
func (m *Minter) Last() uint64 { return m.last.Load() }

// Raise makes every later snowflake greater than the given one.
func (m *Minter) Raise(snowflake uint64) {
	for {
		last := m.last.Load()
		if last >= snowflake || m.last.CompareAndSwap(last, snowflake) {
			return
		}
	}
}

var processMinter = NewMinter()

// Mint returns an id that is newer than every other that this function has
// returned in this process. For versions, which must also rise across restarts
// and clock steps, use the volume's Mint.
func Mint(brand string) (ID, error) { return processMinter.Mint(brand, time.Now()) }
