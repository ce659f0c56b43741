package rollup

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"
)

const (
	// DefaultRetention is how long restore points are kept unless Options say otherwise.
	DefaultRetention = 24 * time.Hour
	// NoRetention keeps only the newest checkpoint and what follows it. A
	// replica or a restore that runs beside the writer is then easily overtaken.
	NoRetention time.Duration = -1

	defaultMaxPollInterval = 5 * time.Second
)

// Options are the settings of a Shadow. The zero value is safe.
type Options struct {
	// Takeover lets a writer open a remote that another directory has not
	// released. That writer stops with volume.ErrFenced at its next upload.
	Takeover bool
	// SetAsideDiverged is the operator's answer to volume.ErrDiverged: save the
	// commits that the remote lacks in a file, and go on from the remote.
	SetAsideDiverged bool
	// MinRollupInterval is the least time between the starts of two rollups. It
	// caps the request bill, and a commit may wait that much longer.
	MinRollupInterval time.Duration
	// Retention is how long restore points are kept. The remote remembers it: zero
	// leaves it as it is, which for a new remote is DefaultRetention.
	Retention time.Duration

	// NoFollow makes a read-only opening catch up once and then stand still.
	NoFollow bool
	// MaxPollInterval is how rarely a replica looks for news once its writer has
	// gone quiet. Zero means five seconds.
	MaxPollInterval time.Duration

	// Logger hears of failures and recoveries. Nil discards them.
	Logger *slog.Logger
}

func (o Options) check() error {
	switch {
	case o.MinRollupInterval < 0, o.MaxPollInterval < 0:
		return fmt.Errorf("MinRollupInterval (%s) and MaxPollInterval (%s) must not be negative", o.MinRollupInterval, o.MaxPollInterval)
	case o.Retention < 0 && o.Retention != NoRetention:
		return fmt.Errorf("the retention %s is negative; use rollup.NoRetention to keep no restore points", o.Retention)
	}
	return nil
}

// retention returns the retention of an opening that found the remote at st.
func (o Options) retention(st *state) time.Duration {
	if o.Retention == 0 && st.hasVolume() {
		return st.retention
	}
	return max(cmp.Or(o.Retention, DefaultRetention), 0)
}

func (o Options) maxPollInterval() time.Duration {
	return max(cmp.Or(o.MaxPollInterval, defaultMaxPollInterval), minPollInterval)
}
