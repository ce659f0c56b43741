package sqlite

import (
	"errors"
	"fmt"

	"github.com/graftbox/graftbox/volume"
)

// The errors that callers act on, besides those of package volume. Match them with errors.Is.
var (
	// ErrNoDatabase: the volume has no SQL database to export.
	ErrNoDatabase = errors.New("the volume has no SQL database")
	// ErrDatabaseExists: Import found a database in the volume, and left it alone.
	ErrDatabaseExists = errors.New("the volume already has an SQL database")
	// ErrImportUnfinished: an import is running or was interrupted, so there is no database yet.
	ErrImportUnfinished = errors.New("an import into this volume has not finished: wait for it, or run it again")
	// ErrRefused: the statement would break one of the volume's promises.
	ErrRefused = errors.New("not allowed on a volume")
)

const commitLimitMiB = volume.MaxCommitBytes >> 20

var (
	errTransactionTooLarge = fmt.Errorf("%w: a transaction may write %d MiB of pages and jobs, and this one was rolled back; split it into several",
		volume.ErrTooLarge, commitLimitMiB)
	errTooManyJobs    = fmt.Errorf("%w: a transaction may enqueue %d MiB of jobs; split it into several", volume.ErrTooLarge, commitLimitMiB)
	errVacuumTooLarge = fmt.Errorf("%w: VACUUM rewrites the database in one commit, which may hold %d MiB; free pages are reused without it, "+
		"and to shrink the database, export it, vacuum the file and import that into a new volume", volume.ErrTooLarge, commitLimitMiB)
	errReadOnlyVolume      = fmt.Errorf("%w: open it without ReadOnly to write", volume.ErrReadOnly)
	errReadOnlyTransaction = errors.New("this transaction or query is read-only: write with Exec, or in a transaction without ReadOnly")
	errRolledBack          = errors.New("an earlier statement rolled this transaction back: begin it again")
)

func refused(what, reason string) error { return fmt.Errorf("%s is %w: %s", what, ErrRefused, reason) }
