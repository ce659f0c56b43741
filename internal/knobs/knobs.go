package knobs

import (
	"time"

	"github.com/graftbox/graftbox/internal/disk"
)

// Knobs replaces a volume's surroundings and shrinks its limits. A zero field
// keeps the default.
type Knobs struct {
	FS  disk.FS
	Now func() time.Time
	// CheckpointBytes is how much is committed between checkpoints. Log segments
	// and body files are sized from it.
	CheckpointBytes int64
	// UnfencedBytes is how much log may wait for the bucket.
	UnfencedBytes int64
	// HistoryWrites caps the history of the base-LSN check.
	HistoryWrites int
}
