package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/rollup"
)

// Where a status comes from.
const (
	sourceApplication = "application"
	sourceDirectory   = "directory"
	sourceRemote      = "remote"
)

const (
	// defaultMaxAge judges a volume whose workers cannot be seen.
	defaultMaxAge = 5 * time.Minute
	// answerTimeout keeps a monitoring probe from hanging on a frozen application.
	answerTimeout = 10 * time.Second
)

type statusReport struct {
	Source  string `json:"source"`
	Healthy bool   `json:"healthy"`
	control.Status
	Bucket *rollup.Summary `json:"bucket,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	var check bool
	var maxAge time.Duration
	cmd := &cobra.Command{
		Use:   "status VOLUME",
		Short: "Show a volume's heads, lag, queues, sizes and cost",
		Long: `Show a volume's heads, replication lag, queues, sizes and estimated cost.

A running application reports its own health, which follows progress. For a closed
directory or a remote, a queue has stalled when its oldest ready job is past --max-age.`,
		Example: `  graftbox status data/orders
  graftbox status s3://bucket/orders --json
  graftbox status data/orders --check || page-somebody`,
		Args: takes(1, 1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			if maxAge < 0 {
				return usagef("--max-age must not be negative")
			}
			report, err := a.gatherStatus(ctx, args[0])
			if err != nil {
				return err
			}
			report.judge(maxAge)
			if err := a.printStatus(report); err != nil || !check || report.Healthy {
				return err
			}
			return fmt.Errorf("not healthy: %s", report.Problems[0])
		}),
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit with status 1 if progress has stalled")
	cmd.Flags().DurationVar(&maxAge, "max-age", 0, "the longest that a ready job may wait (default 5m, and no limit in a running application)")
	return cmd
}

func (a *app) gatherStatus(ctx context.Context, location string) (*statusReport, error) {
	report := &statusReport{Source: sourceDirectory}
	err := a.withOperator(ctx, reading(location), func(operator control.Operator) error {
		ctx := ctx
		if _, running := operator.(control.Client); running {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, answerTimeout, fmt.Errorf("it has been silent for %v", answerTimeout))
			defer cancel()
			report.Source = sourceApplication
		}
		return operator.Do(ctx, control.Request{Op: control.OpStatus}, func(reply control.Reply) error {
			report.Status = *reply.Status
			return nil
		})
	})
	if err != nil || !isRemote(location) {
		return report, err
	}
	// What describes the temporary directory says nothing about the remote.
	report.Source, report.Replication, report.Durability = sourceRemote, nil, ""
	report.LogBytes, report.StoreBytes, report.DiskFull, report.Checkpoint = 0, 0, false, 0
	summary, err := inspect(ctx, location)
	report.Bucket = &summary
	return report, err
}

// judge adds the problems that only an outside observer reports.
func (r *statusReport) judge(maxAge time.Duration) {
	if r.Source != sourceApplication {
		maxAge = cmp.Or(maxAge, defaultMaxAge)
	}
	if r.Source == sourceDirectory && r.DiskFull {
		r.Problems = append(r.Problems, "the disk is full: commits would be refused; free some space")
	}
	for _, q := range r.Queues {
		if maxAge > 0 && !q.Paused && q.OldestSeconds > maxAge.Seconds() {
			r.Problems = append(r.Problems, fmt.Sprintf("queue %s: its oldest job has waited for %v: start a worker, or pause the queue", q.Name, age(q.OldestSeconds)))
		}
	}
	r.Healthy = len(r.Problems) == 0
}

func (a *app) printStatus(r *statusReport) error {
	if a.json {
		return a.printJSON(r)
	}
	facts := a.newTable()
	for _, fact := range r.facts() {
		_ = facts.row(fact[0], fact[1]) // flush reports the error
	}
	if err := facts.flush(); err != nil || len(r.Queues) == 0 {
		return err
	}
	err := a.printf("")
	queues := a.newTable("QUEUE", "READY", "RUNNING", "RETRYING", "SCHEDULED", "DEAD", "OLDEST", "SIZE", "STATE")
	for _, q := range r.Queues {
		var running, retrying, oldest, state any = "-", "-", "-", "active"
		if r.Source == sourceApplication && !r.ReadOnly {
			running, retrying = q.Running, q.Retrying
		}
		if q.Ready > 0 {
			oldest = age(q.OldestSeconds)
		}
		if q.Paused {
			state = "paused"
		}
		_ = queues.row(q.Name, q.Ready, running, retrying, q.Scheduled, q.Dead, oldest, size(q.Bytes), state)
	}
	return errors.Join(err, queues.flush())
}

func (r *statusReport) facts() (facts [][2]string) {
	add := func(name, format string, args ...any) {
		facts = append(facts, [2]string{name, fmt.Sprintf(format, args...)})
	}
	add("Group", "%s", r.Group)
	if r.Healthy {
		add("Health", "ok")
	}
	for _, problem := range r.Problems {
		add("Problem", "%s", problem)
	}
	add("Writer", "%s", r.writer())
	add("Head", "commit %d at %s", r.Head, timestamp(r.HeadTime))
	if r.LastIntent != 0 {
		add("Last intent", "%d", r.LastIntent)
	}
	if b := r.Bucket; b != nil {
		add("Remote", "%s", b.Remote)
		add("Restore points", "commit %d at %s to commit %d", b.Oldest.LSN, timestamp(b.Oldest.Time), b.Newest.LSN)
		add("Retention", "%v", b.Retention)
		add("Size", "%s in %s; %s live", size(b.StoredBytes), count(b.Objects, "object"), size(b.LiveBytes))
		add("Cost", "about $%.2f a month for requests (%.0f PUTs a day), and $%.2f for storage", b.RequestCost, b.PutsPerDay, b.StorageCost)
		return facts
	}
	switch rep := r.Replication; {
	case rep == nil:
		add("Remote", "none")
	case rep.Remote == "":
		add("Remote", "had commit %d when the directory was last closed", rep.Fenced)
	default:
		add("Remote", "%s, %s durability", rep.Remote, r.Durability)
		add("Lag", "%s (%s, %v); the remote has commit %d", count(uint64(max(r.Synced, rep.Fenced)-rep.Fenced), "commit"), size(rep.LagBytes), age(rep.LagSeconds), rep.Fenced)
		add("Cost", "about $%.2f a month for requests, at the rate since opening", rep.RequestCost)
	}
	add("Size", "%s of log, %s of checkpoint", size(r.LogBytes), size(r.StoreBytes))
	if !r.Hydrated {
		add("Restore", "some pages are still only in the remote")
	}
	return facts
}

func (r *statusReport) writer() string {
	switch {
	case r.Bucket != nil && r.Bucket.Holder != nil:
		return fmt.Sprintf("claimed by %s at %s, and not released", r.Bucket.Holder.Host, timestamp(r.Bucket.Holder.Since))
	case r.Source != sourceApplication:
		return "none"
	case r.ReadOnly:
		return "elsewhere; this is a running replica"
	}
	return "a running application"
}
