package volume

import (
	"context"
	"iter"
	"time"

	"github.com/graftbox/graftbox/internal/record"
)

// Shadow keeps a volume's copy off the machine. Package rollup implements it.
type Shadow interface {
	// RestoreIfMissing is called for an empty directory only. It loads the replica
	// with [Link.Replace], or reports that there is none.
	RestoreIfMissing(ctx context.Context, link *Link) (restored bool, err error)
	// Start claims the remote and begins to send commits, or for a read-only
	// volume to follow them. ctx bounds only the start. After an error nothing runs.
	Start(ctx context.Context, link *Link) error
	// Status must not block.
	Status() ShadowStatus
	// Stop is called once no more commits can come. It sends the rest and releases
	// the remote, as far as ctx allows, and leaves nothing running.
	Stop(ctx context.Context) error
}

// ShadowStatus is what a Shadow says of itself.
type ShadowStatus struct {
	// Remote names the remote, without credentials.
	Remote string
	// Restored says that this opening restored the directory.
	Restored bool
	// LastContact is when the remote last answered.
	LastContact time.Time
	// Err is what keeps replication, or the remote's upkeep, from making progress now.
	Err error
	// These count this opening's requests, failed ones included, and their bytes.
	Gets, Puts, Lists, Deletes int64
	BytesRead, BytesWritten    int64
	// MonthlyCost is what those requests would cost if they went on at their
	// rate for a month, in US dollars at Tigris's single-region prices.
	MonthlyCost float64
}

// Base is the pages of a lazily restored volume, as they were at the restore
// point. The volume reads through to it for what it lacks. The bytes that it
// returns must never change, and the volume does not change them.
type Base interface {
	Read(ctx context.Context, idx PageIdx) (data []byte, ok bool, err error)
	// Scan yields the pages from first to last, inclusive, in order.
	Scan(ctx context.Context, first, last PageIdx) iter.Seq2[record.Page, error]
}
