package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

type restored struct {
	Group branded.ID `json:"group"`
	rollup.Point
	Fork bool `json:"fork"`
	// Holder is the writer that has not released the remote, if the directory is to succeed it.
	Holder *rollup.Holder `json:"holder,omitempty"`
}

func (a *app) restoreCommand() *cobra.Command {
	var at string
	cmd := &cobra.Command{
		Use:   "restore REMOTE DIR",
		Short: "Copy a remote into a new directory, as it is or as it was",
		Long: `Copy a remote into an empty or new directory. The remote is only read.

Without --at, the directory is the same volume, to be opened with that remote.
With --at, it is a fork: a volume of its own, with a new group and no remote, whose
queues are paused. It shows the newest restore point that is not after --at.`,
		Example: `  graftbox restore s3://bucket/orders data/orders
  graftbox restore s3://bucket/orders data/before --at 20m
  graftbox restore s3://bucket/orders data/before --at 2027-01-02T15:04:05Z
  graftbox restore s3://bucket/orders data/before --at 1042`,
		Args: takes(2, 2),
	}
	cmd.RunE = a.runs(func(ctx context.Context, args []string) error {
		if !isRemote(args[0]) || isRemote(args[1]) {
			return usagef("give the remote's URL first, and then a local directory")
		}
		if !cmd.Flags().Changed("at") {
			return a.restore(ctx, args[0], args[1])
		}
		target, err := parseTarget(at, time.Now())
		if err != nil {
			return err
		}
		return a.fork(ctx, args[0], args[1], target)
	})
	cmd.Flags().StringVar(&at, "at", "", "fork at a `point`: an LSN, an RFC 3339 time, a time ago such as 20m, or latest")
	return cmd
}

func parseTarget(at string, now time.Time) (rollup.Target, error) {
	if at == "latest" {
		return rollup.Target{}, nil
	}
	if lsn, err := strconv.ParseUint(at, 10, 64); err == nil {
		if lsn == 0 || volume.LSN(lsn) >= volume.OutboxBase {
			return rollup.Target{}, usagef("--at %d is not a commit's LSN: 'graftbox log REMOTE' lists them", lsn)
		}
		return rollup.Target{LSN: volume.LSN(lsn)}, nil
	}
	if ago, err := time.ParseDuration(strings.TrimSuffix(at, " ago")); err == nil {
		return rollup.Target{Time: now.Add(-ago.Abs())}, nil
	}
	when, err := parseTime(at)
	if err != nil {
		return rollup.Target{}, usagef("--at takes an LSN, a time ago such as 20m, latest, or a time: %w", err)
	}
	// Times are printed to the millisecond, and one that was copied must select its own point.
	if when.Nanosecond() != 0 && when.Equal(when.Truncate(time.Millisecond)) {
		when = when.Add(time.Millisecond - 1)
	}
	return rollup.Target{Time: when}, nil
}

// parseTime reads RFC 3339, with the space and the small letters that it allows,
// and the shorter offsets that strftime and PostgreSQL write. It guesses no zone.
func parseTime(text string) (time.Time, error) {
	plain := strings.ToUpper(strings.Replace(text, " ", "T", 1))
	for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
		if t, err := time.Parse("2006-01-02T15:04:05"+zone, plain); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.60q is not an RFC 3339 time with a zone, such as 2027-01-02T15:04:05Z", text)
}

func (a *app) restore(ctx context.Context, url, dir string) error {
	// One that still lacks pages is a restore that was cut short, and goes on.
	if status, err := dirStatus(ctx, dir); err == nil && status.Hydrated || errors.Is(err, volume.ErrLocked) {
		return fmt.Errorf("%s already holds a volume, which is never overwritten: choose an empty or new directory", dir)
	}
	summary, err := inspect(ctx, url)
	if err != nil {
		return err
	}
	done := restored{Group: summary.Group, Holder: summary.Holder}
	opts := reading(url)
	opts.Dir = dir
	stop := a.showGrowth(ctx, dir)
	err = a.withBox(ctx, opts, func(box *graftbox.Box) error {
		status := box.Volume().Status()
		done.Point = rollup.Point{LSN: status.Head, Time: status.HeadTime}
		return box.Volume().Hydrate(ctx)
	})
	if stop(); err != nil {
		return err
	}
	err = a.result(done, "Restored %s into %s, at commit %d of %s.", done.Group, dir, done.LSN, timestamp(done.Time))
	if done.Holder != nil && !a.json {
		a.notef("The writer on %s has not released the remote. If it is gone for good, run 'graftbox takeover DIR --remote URL'.", done.Holder.Host)
	}
	return err
}

func inspect(ctx context.Context, url string) (summary rollup.Summary, err error) {
	err = withStore(ctx, url, func(store remote.Store) (err error) {
		summary, err = rollup.Inspect(ctx, store)
		return err
	})
	return summary, err
}

func (a *app) fork(ctx context.Context, url, dir string, target rollup.Target) error {
	done := restored{Fork: true}
	stop := a.showGrowth(ctx, dir)
	err := withStore(ctx, url, func(store remote.Store) (err error) {
		done.Point, err = rollup.Fork(ctx, store, volume.Options{Dir: dir, Logger: a.logger()}, target)
		return err
	})
	if stop(); err != nil {
		return err
	}
	status, err := dirStatus(ctx, dir)
	if err != nil {
		return err
	}
	done.Group = status.Group
	return a.result(done, "Forked commit %d of %s into %s, as %s.\nIt has no remote, and its queues are paused.", done.LSN, timestamp(done.Time), dir, done.Group)
}

// showGrowth shows a directory's size as progress, until stop is called.
func (a *app) showGrowth(ctx context.Context, dir string) (stop func()) {
	if !isTerminal(a.stderr) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		shown := a.newProgress("writing", unknownTotal)
		defer shown.end()
		for pace.Sleep(ctx, 250*time.Millisecond) {
			shown.set(dirBytes(dir))
		}
	}()
	return func() {
		cancel()
		<-ended
	}
}

// dirBytes skips the files that vanish while it counts.
func dirBytes(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
