// Command orders is a small HTTP service on graftbox. It stores each order and
// the jobs that follow from it in one commit, and a request can safely be sent again.
//
//	go run ./examples/orders
//	curl -i localhost:8080/orders -H 'Idempotency-Key: first' -d '{"email":"ada@example.com","item":"plum tree","quantity":2}'
//	curl localhost:8080/orders/1
//	curl localhost:8080/sales
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/sqlite"
)

const requestTimeout = 10 * time.Second

func main() {
	var opts graftbox.Options
	flag.StringVar(&opts.Dir, "dir", "data/orders", "the volume's directory")
	flag.StringVar(&opts.Remote, "remote", "", "where to replicate it, such as s3://bucket/orders")
	flag.StringVar(&opts.Bus, "bus", "", "the bus, such as valkey://127.0.0.1:6379 (default in-process)")
	flag.BoolVar(&opts.Takeover, "takeover", false, "take the remote over from a machine that is gone")
	address := flag.String("listen", "127.0.0.1:8080", "the address to serve")
	flag.Parse()
	opts.Logger = slog.Default()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", *address)
	if err == nil {
		err = serve(ctx, listener, opts, logEmail)
	}
	if err != nil {
		slog.Error("orders stopped", "error", err)
		os.Exit(1)
	}
}

// logEmail stands in for a mail provider.
func logEmail(_ context.Context, e email) error {
	slog.Info("email", "to", e.To, "text", e.Text, "key", e.IdempotencyKey)
	return nil
}

// serve runs the service and its workers until ctx ends or the volume stops.
func serve(ctx context.Context, listener net.Listener, opts graftbox.Options, send mailer) (err error) {
	defer listener.Close()
	box, err := graftbox.Open(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	db, err := sqlite.Open(box.Volume())
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}

	s := &shop{db: db, send: send}
	server := &http.Server{Handler: s.routes(), ReadTimeout: requestTimeout}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return box.Work(ctx, emailQueue, s.confirm) })
	group.Go(func() error { return box.Work(ctx, salesQueue, sqlite.Handler(db, box.Outbox(), countSale)) })
	group.Go(func() error {
		slog.Info("serving", "address", listener.Addr())
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		select {
		case <-ctx.Done():
		case <-box.Done():
		}
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		return errors.Join(box.Err(), server.Shutdown(grace))
	})
	return group.Wait()
}
