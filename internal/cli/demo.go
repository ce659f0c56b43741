package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

const (
	demoQueue = "receipts"
	// demoKillAfter is how many acknowledgements the writer lives to give.
	demoKillAfter = 500
	demoTimeout   = time.Minute
)

// orders maps each order's number, which is also its page, to the id of its job.
type orders map[volume.PageIdx]string

type demoReport struct {
	Acknowledged int `json:"acknowledged"`
	// Recovered may be more: a commit can land just before its writer hears of it.
	Recovered     int    `json:"recovered"`
	Handled       int    `json:"handled"`
	FirstStreamID string `json:"first_stream_id"`
	// Restored counts the orders in a copy made from the remote alone.
	Restored int `json:"restored,omitempty"`
}

func demoFlags(cmd *cobra.Command, opts *graftbox.Options) {
	cmd.Flags().StringVar(&opts.Dir, "dir", "", "an empty or new `directory` to keep the volume in (default a temporary one)")
	cmd.Flags().StringVar(&opts.Remote, "remote", "", "an unused remote `URL` to replicate to")
	cmd.Flags().StringVar(&opts.Bus, "bus", "", "a Valkey `URL` to send the jobs through")
}

func (a *app) demoCommand() *cobra.Command {
	var opts graftbox.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Kill a writer midway, and check that every order still gets its job",
		Long: `Start a process that places orders, each a page and a job in one commit, and kill it
with SIGKILL. Then reopen the volume, work the jobs, and check that every acknowledged
order is there and got its job. With no flags it needs no server.`,
		Example: `  graftbox demo
  graftbox demo --remote s3://bucket/demo --bus valkey://127.0.0.1:6379`,
		Args: takes(0, 0),
		RunE: a.runs(func(ctx context.Context, _ []string) error {
			ctx, cancel := context.WithTimeoutCause(ctx, demoTimeout, fmt.Errorf("the demo did not finish in %v", demoTimeout))
			defer cancel()
			if err := checkUnused(ctx, opts); err != nil {
				return err
			}
			if err := checkBusIsUp(ctx, opts.Bus); err != nil {
				return err
			}
			if opts.Dir == "" {
				scratch, err := os.MkdirTemp("", "graftbox-demo-")
				if err != nil {
					return err
				}
				defer os.RemoveAll(scratch)
				opts.Dir = filepath.Join(scratch, "orders")
			}
			return a.demo(ctx, opts)
		}),
	}
	demoFlags(cmd, &opts)
	return cmd
}

// checkUnused keeps the demo's orders out of a real volume.
func checkUnused(ctx context.Context, opts graftbox.Options) error {
	if err := needDir(opts.Dir); err != nil {
		return err
	}
	switch entries, err := os.ReadDir(opts.Dir); {
	case len(entries) > 0:
		return fmt.Errorf("%s is not empty, and the demo makes a volume of its own: choose a new directory", opts.Dir)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case opts.Remote == "":
		return nil
	}
	switch summary, err := inspect(ctx, opts.Remote); {
	case err == nil:
		return fmt.Errorf("%s holds a volume, and the demo makes one of its own: choose a new prefix", summary.Remote)
	case !errors.Is(err, volume.ErrNoVolume):
		return err
	}
	return nil
}

// checkBusIsUp fails at once, where a volume would patiently wait for its bus.
func checkBusIsUp(ctx context.Context, url string) error {
	b, err := bus.Open(url)
	if err != nil {
		return err
	}
	defer b.Close()
	consumer := b.Join(bus.Membership{Queue: demoQueue, Name: "demo"})
	defer consumer.Close()
	if _, err := consumer.Backlog(ctx); err != nil {
		return fmt.Errorf("the bus does not answer: %w; start Valkey, or leave out --bus", err)
	}
	return nil
}

func (a *app) demo(ctx context.Context, opts graftbox.Options) error {
	tell := func(format string, args ...any) {
		if !a.json {
			_ = errors.Join(a.printf(format, args...), a.out.Flush()) // main reports the error
		}
	}
	tell("1. A writer process places orders. Each is a page and a job in one commit.")
	acknowledged, err := a.placeAndKill(ctx, opts)
	if err != nil {
		return err
	}
	report := demoReport{Acknowledged: len(acknowledged)}
	tell("2. It is killed with SIGKILL, after %s.", count(len(acknowledged), "acknowledged order"))

	if !a.verbose { // the warning about an unclean stop is no news here
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	var stored, handled orders
	err = a.withBox(ctx, opts, func(box *graftbox.Box) (err error) {
		if stored, err = storedOrders(ctx, box.Volume()); err != nil {
			return err
		}
		tell("3. The volume is opened again, and holds %s.", count(len(stored), "order"))
		handled, report.FirstStreamID, err = handleOrders(ctx, box)
		return err
	})
	if err != nil {
		return err
	}
	report.Recovered, report.Handled = len(stored), len(handled)
	tell("4. A worker handles %s. The first job's stream id is %s.", count(len(handled), "job"), report.FirstStreamID)
	if err := errors.Join(stored.include(acknowledged, "is lost"), handled.include(stored, "got no job"), stored.include(handled, "has a job and no page")); err != nil {
		return err
	}

	if opts.Remote != "" {
		err := a.withBox(ctx, reading(opts.Remote), func(box *graftbox.Box) error {
			restored, err := storedOrders(ctx, box.Volume())
			report.Restored = len(restored)
			return cmp.Or(err, restored.include(stored, "is not in the remote"))
		})
		if err != nil {
			return err
		}
		tell("5. An empty directory reads all %s from the remote alone.", count(report.Restored, "order"))
	}
	return a.result(report, "OK: every acknowledged order survived and got its job, and no job came without its order.")
}

// include checks that o has each of the others, with the same job.
func (o orders) include(others orders, otherwise string) error {
	for number, job := range others {
		if o[number] != job {
			return fmt.Errorf("order %d %s", number, otherwise)
		}
	}
	return nil
}

// placeAndKill returns the orders that a writer acknowledged before it was killed.
func (a *app) placeAndKill(ctx context.Context, opts graftbox.Options) (orders, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	writer := exec.CommandContext(ctx, self, demoWriterName, "--dir="+opts.Dir, "--remote="+opts.Remote)
	writer.Env, writer.Stderr = append(os.Environ(), busVariable+"="+opts.Bus), a.stderr
	output, err := writer.StdoutPipe()
	if err == nil {
		err = writer.Start()
	}
	if err != nil {
		return nil, err
	}
	acknowledged := orders{}
	for lines := bufio.NewScanner(output); err == nil && lines.Scan(); {
		var number volume.PageIdx
		var job string
		_, err = fmt.Sscan(lines.Text(), &number, &job)
		if acknowledged[number] = job; err != nil || len(acknowledged) == demoKillAfter {
			err = errors.Join(err, writer.Process.Kill())
		}
	}
	if exit := writer.Wait(); err != nil || len(acknowledged) < demoKillAfter {
		return nil, fmt.Errorf("the writer stopped early: %w", cmp.Or(err, context.Cause(ctx), exit))
	}
	return acknowledged, nil
}

func storedOrders(ctx context.Context, vol *volume.Volume) (orders, error) {
	stored := orders{}
	return stored, vol.View(ctx, func(s *volume.Snapshot) error {
		for page, err := range s.Scan(0, volume.MaxPageIdx) {
			var order demoOrder
			if err == nil {
				err = json.Unmarshal(page.Data, &order)
			}
			if err != nil {
				return err
			}
			stored[page.Idx] = order.Job
		}
		return nil
	})
}

func handleOrders(ctx context.Context, box *graftbox.Box) (handled orders, firstStreamID string, err error) {
	var mu sync.Mutex
	handled, first := orders{}, ^volume.LSN(0)
	err = box.Drain(ctx, demoQueue, func(_ context.Context, job worker.Job) error {
		var number volume.PageIdx
		_, err := fmt.Sscan(string(job.Payload), &number)
		mu.Lock()
		defer mu.Unlock()
		handled[number], first = job.ID.String(), min(first, job.LSN)
		return worker.Permanent(err)
	})
	if err != nil {
		return nil, "", errors.Join(cmp.Or(context.Cause(ctx), err), box.Health())
	}
	// A job's LSN is read from the id of its entry in the stream.
	return handled, fmt.Sprintf("%d-0", first), nil
}
