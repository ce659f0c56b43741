package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/volume"
)

const (
	demoWriterName = "demo-writer"
	demoCustomers  = 16
)

// demoOrder is what an order's page holds.
type demoOrder struct {
	Number volume.PageIdx `json:"order"`
	Job    string         `json:"receipt_job"`
}

// demoWriterCommand is the process that the demo kills. It never ends by itself,
// unless its parent stops reading.
func (a *app) demoWriterCommand() *cobra.Command {
	var opts graftbox.Options
	cmd := &cobra.Command{
		Use:    demoWriterName,
		Hidden: true,
		Args:   takes(0, 0),
		RunE: a.runs(func(ctx context.Context, _ []string) error {
			if err := checkUnused(ctx, opts); err != nil {
				return err
			}
			opts.Bus = busURL(opts.Bus)
			return a.withBox(ctx, opts, func(box *graftbox.Box) error { return a.placeOrders(ctx, box.Volume()) })
		}),
	}
	demoFlags(cmd, &opts)
	return cmd
}

// placeOrders prints each order's number and job once its commit is acknowledged.
func (a *app) placeOrders(ctx context.Context, vol *volume.Volume) error {
	var last atomic.Uint64
	customers, ctx := errgroup.WithContext(ctx)
	for range demoCustomers {
		customers.Go(func() (err error) {
			for err == nil {
				number := volume.PageIdx(last.Add(1))
				var receipt volume.Receipt
				if receipt, err = placeOrder(ctx, vol, number); err == nil {
					_, err = fmt.Fprintln(a.stdout, number, receipt.JobID(0))
				}
			}
			return err
		})
	}
	return customers.Wait()
}

func placeOrder(ctx context.Context, vol *volume.Volume, number volume.PageIdx) (volume.Receipt, error) {
	return vol.Update(ctx, func(tx *volume.Tx) error {
		job, err := tx.Enqueue(volume.Intent{Queue: demoQueue, Payload: fmt.Append(nil, number)})
		if err != nil {
			return err
		}
		page, err := json.Marshal(demoOrder{Number: number, Job: job.String()})
		if err != nil {
			return err
		}
		return tx.Write(number, page)
	})
}
