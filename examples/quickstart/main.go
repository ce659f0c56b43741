// Quickstart stores an order and the job that follows from it in one commit, and
// then works the job. Run it again, and it goes on from the orders that it has.
//
//	go run ./examples/quickstart [-dir DIR] [-remote s3://bucket/orders] [-bus valkey://127.0.0.1:6379]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// counterPage holds the last order's number. Order n is page n.
const counterPage = 0

func main() {
	var opts graftbox.Options
	flag.StringVar(&opts.Dir, "dir", filepath.Join("data", "quickstart"), "the volume's directory")
	flag.StringVar(&opts.Remote, "remote", "", "where to replicate to")
	flag.StringVar(&opts.Bus, "bus", "", "the Valkey server for jobs")
	flag.Parse()
	if err := run(context.Background(), opts, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, opts graftbox.Options, out io.Writer) (err error) {
	box, err := graftbox.Open(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()

	number, err := placeOrder(ctx, box.Volume(), "two coffees")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "placed order %d\n", number)

	// Drain returns once the queue is empty. A service calls Work, which goes on.
	return box.Drain(ctx, "receipts", func(_ context.Context, job worker.Job) error {
		_, err := fmt.Fprintf(out, "sent the receipt for %s\n", job.Payload)
		return err
	})
}

// placeOrder commits the counter, the order and its job, or none of them.
func placeOrder(ctx context.Context, vol *volume.Volume, items string) (number int, err error) {
	// The closure runs again after a conflict, so it has no other effect.
	_, err = vol.Update(ctx, func(tx *volume.Tx) error {
		last, err := tx.Read(counterPage)
		if errors.Is(err, volume.ErrNoPage) {
			last = []byte("0")
		} else if err != nil {
			return err
		}
		if number, err = strconv.Atoi(string(last)); err != nil {
			return err
		}
		number++
		if err := tx.Write(counterPage, []byte(strconv.Itoa(number))); err != nil {
			return err
		}
		if err := tx.Write(volume.PageIdx(number), []byte(items)); err != nil {
			return err
		}
		_, err = tx.Enqueue(volume.Intent{Queue: "receipts", Payload: fmt.Appendf(nil, "order %d: %s", number, items)})
		return err
	})
	return number, err
}
