package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/graftbox/graftbox/worker"
)

const (
	emailQueue = "email"
	salesQueue = "sales"
)

const schema = `
CREATE TABLE IF NOT EXISTS orders(
	id          INTEGER PRIMARY KEY,
	request_key TEXT NOT NULL UNIQUE,
	email       TEXT NOT NULL,
	item        TEXT NOT NULL,
	quantity    INTEGER NOT NULL,
	confirmed   BOOLEAN NOT NULL DEFAULT FALSE
);
CREATE TABLE IF NOT EXISTS sales(item TEXT PRIMARY KEY, quantity INTEGER NOT NULL);`

// basket is what a customer asks for.
type basket struct {
	Email    string `json:"email"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
}

type order struct {
	ID int64 `json:"id"`
	basket
	// Confirmed says that the email has been sent.
	Confirmed bool `json:"confirmed"`
}

const selectOrder = `SELECT id, email, item, quantity, confirmed FROM orders `

func scanOrder(row *sql.Row) (o order, err error) {
	err = row.Scan(&o.ID, &o.Email, &o.Item, &o.Quantity, &o.Confirmed)
	return o, err
}

type email struct{ To, Text, IdempotencyKey string }

type mailer func(context.Context, email) error

type shop struct {
	db   *sql.DB
	send mailer
}

var errKeyReused = errors.New("this Idempotency-Key was used for a different order")

// place stores an order with its jobs, or returns the one that the key has placed before.
func (s *shop) place(ctx context.Context, key string, b basket) (o order, created bool, err error) {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return o, false, err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after Commit

	o, err = scanOrder(tx.QueryRowContext(ctx, selectOrder+`WHERE request_key = ?`, key))
	if created = errors.Is(err, sql.ErrNoRows); created {
		o, err = insertOrder(ctx, tx, key, b)
	}
	if err != nil {
		return o, false, err
	}
	// Commit also for a repeat: the first request's commit may still be on its
	// way to the bucket, and this waits for it.
	if err := tx.Commit(); err != nil {
		return o, false, err
	}
	if o.basket != b {
		return o, false, errKeyReused
	}
	return o, created, nil
}

func insertOrder(ctx context.Context, tx *sql.Tx, key string, b basket) (order, error) {
	o := order{basket: b}
	err := tx.QueryRowContext(ctx, `INSERT INTO orders(request_key, email, item, quantity) VALUES (?, ?, ?, ?) RETURNING id`,
		key, b.Email, b.Item, b.Quantity).Scan(&o.ID)
	if err != nil {
		return o, err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO outbox(queue, payload) VALUES (?1, ?3), (?2, ?3)`, emailQueue, salesQueue, o.ID)
	return o, err
}

func (s *shop) find(ctx context.Context, id string) (order, error) {
	return scanOrder(s.db.QueryRowContext(ctx, selectOrder+`WHERE id = ?`, id))
}

// confirm sends an order's email. That effect is outside the database, so it can
// repeat; the job id, which never changes, lets the provider drop a repeat.
func (s *shop) confirm(ctx context.Context, job worker.Job) error {
	o, err := s.find(ctx, string(job.Payload))
	if err != nil || o.Confirmed {
		return err
	}
	text := fmt.Sprintf("Thank you for order %d: %d × %s.", o.ID, o.Quantity, o.Item)
	if err := s.send(ctx, email{To: o.Email, Text: text, IdempotencyKey: job.ID.String()}); err != nil {
		return err
	}
	_, err = s.db.ExecContext(ctx, `UPDATE orders SET confirmed = TRUE WHERE id = ?`, o.ID)
	return err
}

// countSale adds an order to the totals. It would count twice if it ran twice,
// which sqlite.Handler rules out.
func countSale(ctx context.Context, tx *sql.Tx, job worker.Job) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO sales SELECT item, quantity FROM orders WHERE id = ?
		ON CONFLICT DO UPDATE SET quantity = quantity + excluded.quantity`, string(job.Payload))
	return err
}
