package bus

import (
	"context"
	"errors"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

// Protocol is the version of docs/bus-protocol.md that this package speaks.
const Protocol = 1

// LSN is an intent's place in its volume's log. It is the same type as volume.LSN.
type LSN = record.LSN

var (
	// ErrLaneDamaged says that a lane is not as its committer left it.
	ErrLaneDamaged = errors.New("the lane is not as its committer left it")
	// ErrClosed is returned by every call after Close.
	ErrClosed = errors.New("the bus is closed")
)

// Open returns the bus that url names. The server need not be up yet.
//
//	""                                                        in this process
//	valkey://[user:password@]host:port[/db]                   one server
//	valkey+cluster://[user:password@]host:port?addr=host:port a cluster
//	valkey+sentinel://host:port[/db]?master_name=name         under Sentinel
//
// "redis" may stand for "valkey", and a final "s" (valkeys, rediss) asks for
// TLS, with the optional parameters ca_file, cert_file and key_file.
func Open(url string) (Bus, error) {
	if url == "" {
		return NewMemory(), nil
	}
	return openValkey(url)
}

// Bus holds lanes. Each method that takes a Stamp does nothing and returns a
// *StampError if the lane carries another, or none.
type Bus interface {
	// Admit appends the entries above top, which must be in LSN order, and skips
	// the others, which the lane has had. It returns how many it appended, or
	// ErrLaneDamaged if top is not the last LSN that the lane was given. The bus
	// may keep the payloads and headers, but not the slice.
	Admit(ctx context.Context, lane Lane, stamp Stamp, top LSN, entries []Entry) (appended int, err error)
	// Inspect returns a lane's counters and its oldest reports, from one instant.
	Inspect(ctx context.Context, lane Lane, stamp Stamp) (State, error)
	// Scan lists up to limit of the entries above an LSN.
	Scan(ctx context.Context, lane Lane, stamp Stamp, after LSN, limit int) ([]Ref, error)
	// Remove drops settled entries and the reports that have been acted on. It
	// returns whether other reports wait.
	Remove(ctx context.Context, lane Lane, stamp Stamp, removal Removal) (more bool, err error)
	// Rebuild empties a lane, or creates it, keeping its reports and attempt
	// counts. It stamps a lane that has no stamp.
	Rebuild(ctx context.Context, lane Lane, stamp Stamp) error
	// Restamp replaces one stamp with another.
	Restamp(ctx context.Context, lane Lane, from, to Stamp) error
	// Notify sends to c, without blocking, whenever a consumer of this very Bus
	// value reports on the lane. Reports from elsewhere are found by Inspect.
	Notify(lane Lane, c chan struct{}) (stop func())

	// Join returns a new consumer. It does no I/O.
	Join(Membership) Consumer
	// Close releases the bus's connections.
	Close() error
}

// Lane names one volume's part of one queue.
type Lane struct {
	Queue string
	Group branded.ID
}

// Entry is an intent as the bus carries it.
type Entry struct {
	LSN        LSN
	Job        branded.ID
	Name       string
	Version    branded.ID
	Key        string
	Payload    []byte
	Headers    map[string]string
	RecordedAt time.Time
	NotBefore  time.Time
}

// Ref names an entry. Job is zero in one that no committer wrote.
type Ref struct {
	LSN LSN
	Job branded.ID
}

// State is what Inspect saw.
type State struct {
	// Top is the last LSN admitted since the lane was built, and Delivered the
	// last handed to a consumer. Both start at 0.
	Top, Delivered LSN
	// Length counts the entries, whatever their state.
	Length int
	// Pending counts the entries that consumers hold.
	Pending int
	// Quiet is how long ago one of those consumers was last heard from.
	Quiet time.Duration
	// Delayed counts the entries that back off or wait for their turn, and Due
	// those of them whose time has come.
	Delayed, Due int
	// Reports are the contents of the oldest Batches batches of reports. More
	// says that there are later ones.
	Reports []Report
	Batches int
	More    bool
}

// Removal is what a committer has finished with.
type Removal struct {
	// Settled are the entries to drop, in LSN order. They need not be in the lane.
	Settled []LSN
	// Floor is an LSN below which every entry is among Settled.
	Floor LSN
	// Batches is State.Batches, to drop the reports that came with that State.
	Batches int
	// Drained says that the volume has nothing more for this lane, so that no
	// attempt count is needed any longer.
	Drained bool
}
