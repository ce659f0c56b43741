package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// TxHandler does a job inside a transaction, which it must neither commit nor
// roll back. Other writers wait while it runs, and its effects outside tx can repeat.
type TxHandler = func(ctx context.Context, tx *sql.Tx, job worker.Job) error

// Handler returns a worker handler whose effect on the database happens exactly
// once for each job, however often the job is delivered: the commit that holds
// its SQL also records the job as done. It skips a stale version. db and ob must
// be of the same volume; the jobs may come from that volume or from others.
func Handler(db *sql.DB, ob *outbox.Outbox, handle TxHandler) worker.Handler {
	return func(ctx context.Context, job worker.Job) error {
		if d, ok := db.Driver().(*database); !ok || d.vol != ob.Volume() {
			return errors.New("the database and the outbox are not of one volume: pass what sqlite.Open returned for the outbox's volume")
		}
		for {
			var fresh bool
			r := &rider{board: func(tx *volume.Tx) (err error) {
				fresh, err = ob.Apply(tx, job)
				return err
			}}
			conflict, err := r.transact(ctx, db, func(tx *sql.Tx) error {
				if !fresh {
					return nil
				}
				return handle(ctx, tx, job)
			})
			// Only the job's own record can conflict, and the next round sees who changed it.
			if !conflict {
				return ob.Confirm(ctx, r.lsn, err)
			}
		}
	}
}

// transact runs fn in a transaction that r rides on.
func (r *rider) transact(ctx context.Context, db *sql.DB, fn func(*sql.Tx) error) (conflict bool, err error) {
	tx, err := db.BeginTx(context.WithValue(ctx, riderKey{}, r), nil)
	if err != nil {
		return false, err
	}
	defer tx.Rollback() //nolint:errcheck // Confirm waits for what it read
	if err := fn(tx); err != nil {
		return false, err
	}
	err = tx.Commit()
	return errors.Is(err, volume.ErrConflict), err
}
