package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/control"
)

const (
	defaultJobRows = 100
	cellWidth      = 48
)

// errEnough ends a listing early.
var errEnough = errors.New("the limit is reached")

func (a *app) jobsCommand() *cobra.Command {
	request := control.Request{Op: control.OpJobs}
	states := []string{"pending", "ready", "scheduled", "dead"}
	var state string
	var limit int
	cmd := &cobra.Command{
		Use:   "jobs VOLUME",
		Short: "List pending jobs and dead letters; redrive, discard, pause or resume them",
		Long: `List the jobs that are not done: dead letters, then ready jobs, then scheduled ones.

The table shortens long text. --json prints each job whole, on a line of its own.`,
		Example: `  graftbox jobs data/orders
  graftbox jobs s3://bucket/orders --queue email --state dead --json`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	cmd.RunE = a.runs(func(ctx context.Context, args []string) error {
		switch {
		case limit < 0:
			return usagef("--limit must not be negative")
		case state == "pending":
			request.States = []string{"ready", "scheduled"}
		case slices.Contains(states, state):
			request.States = []string{state}
		case state != "":
			return usagef("--state must be one of %s", strings.Join(states, ", "))
		}
		if !a.json && !cmd.Flags().Changed("limit") {
			limit = defaultJobRows
		}
		return a.listJobs(ctx, args[0], request, limit)
	})
	cmd.Flags().StringVarP(&request.Queue, "queue", "q", "", "list only this `queue`")
	cmd.Flags().StringVar(&state, "state", "", "list only one `state`: "+strings.Join(states, ", "))
	cmd.Flags().IntVar(&limit, "limit", 0, "the most jobs to list; 0 for all (default 100, and all with --json)")
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(states, cobra.ShellCompDirectiveNoFileComp))
	cmd.AddCommand(
		a.steerCommand(control.OpRedrive, "redriven", "Queue dead letters again, with fresh attempts"),
		a.steerCommand(control.OpDiscard, "discarded", "Drop jobs for good, without running them"),
		a.steerCommand(control.OpPause, "paused", "Stop a queue; it still takes new jobs"),
		a.steerCommand(control.OpResume, "resumed", "Start a paused queue again"),
	)
	return cmd
}

func (a *app) listJobs(ctx context.Context, location string, request control.Request, limit int) error {
	rows, listed := a.newTable("JOB", "QUEUE", "STATE", "RECORDED", "NAME", "PAYLOAD", "NOTE"), 0
	more := false
	err := a.withOperator(ctx, reading(location), func(operator control.Operator) error {
		err := operator.Do(ctx, request, func(reply control.Reply) error {
			if listed++; limit > 0 && listed > limit {
				return errEnough
			}
			if a.json {
				return a.printJSON(reply.Job)
			}
			return rows.row(jobCells(reply.Job)...)
		})
		if more = errors.Is(err, errEnough); more {
			return nil
		}
		return err
	})
	if err = cmp.Or(err, rows.flush()); err != nil {
		return err
	}
	if more {
		a.notef("There are more: --limit 0 lists them all.")
	} else if listed == 0 && !a.json {
		a.notef("No jobs.")
	}
	return nil
}

func jobCells(job *control.Job) []any {
	payload, note := shorten(job.Text, cellWidth), "-"
	if job.Binary != nil {
		payload = fmt.Sprintf("(%s of binary)", size(len(job.Binary)))
	}
	switch job.State {
	case "dead":
		note = fmt.Sprintf("after %s: %s", count(job.Attempts, "attempt"), shorten(job.Reason, 2*cellWidth))
	case "scheduled":
		note = "due " + timestamp(job.NotBefore)
	}
	return []any{job.ID, job.Queue, job.State, timestamp(job.RecordedAt), cmp.Or(shorten(job.Name, cellWidth), "-"), cmp.Or(payload, "-"), note}
}

// steerCommand makes one of the subcommands that change a queue.
func (a *app) steerCommand(op control.Op, done, short string) *cobra.Command {
	request := control.Request{Op: op}
	var remoteURL string
	cmd := &cobra.Command{
		Use:     string(op) + " VOLUME --queue QUEUE",
		Short:   short,
		Example: fmt.Sprintf("  graftbox jobs %s data/orders --queue email", op),
		Args:    takes(1, 1),
	}
	takesJobs := op == control.OpRedrive || op == control.OpDiscard
	if takesJobs {
		cmd.Use += " (JOB... | --all-dead)"
		cmd.Example = cmd.Example + " JOB0NgWEfAEJfs\n" + cmd.Example + " --all-dead"
		cmd.Args = takes(1, -1)
		cmd.Flags().BoolVar(&request.AllDead, "all-dead", false, "every dead letter of the queue")
	}
	cmd.RunE = a.runs(func(ctx context.Context, args []string) error {
		if takesJobs && request.AllDead == (len(args) > 1) {
			return usagef("give either job ids or --all-dead")
		}
		for _, arg := range args[1:] {
			id, err := branded.Parse(arg)
			if err != nil {
				return usageError{err}
			}
			request.Jobs = append(request.Jobs, id)
		}
		opts, err := writing(args[0], remoteURL)
		if err != nil {
			return err
		}
		err = a.ask(ctx, opts, request, func(reply control.Reply) error {
			return a.result(map[string]any{"queue": request.Queue, done: *reply.Settled}, "Queue %s: %s %s.", request.Queue, count(*reply.Settled, "job"), done)
		})
		if err != nil || takesJobs {
			return err
		}
		return a.result(map[string]any{"queue": request.Queue, "paused": op == control.OpPause}, "Queue %s is %s.", request.Queue, done)
	})
	cmd.Flags().StringVarP(&request.Queue, "queue", "q", "", "the `queue` (required)")
	_ = cmd.MarkFlagRequired("queue")
	remoteFlag(cmd, &remoteURL)
	return cmd
}
