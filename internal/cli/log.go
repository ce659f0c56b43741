package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

func (a *app) logCommand() *cobra.Command {
	request := control.Request{Op: control.OpLog}
	var limit int
	cmd := &cobra.Command{
		Use:   "log VOLUME",
		Short: "List a directory's recent commits, or a remote's restore points",
		Long: `List the commits that a directory's log still holds, oldest first.
For a remote, list its restore points, newest first; each costs one request.`,
		Example: `  graftbox log data/orders --follow
  graftbox log s3://bucket/orders --limit 20`,
		Args: takes(1, 1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			switch {
			case limit < 0:
				return usagef("--limit must not be negative")
			case !isRemote(args[0]):
				return a.listCommits(ctx, args[0], request, limit)
			case request.Follow:
				return usagef("--follow needs a directory that an application has open")
			}
			return a.listPoints(ctx, args[0], request.From, limit)
		}),
	}
	cmd.Flags().Uint64Var((*uint64)(&request.From), "from", 0, "leave out the commits before this `LSN`")
	cmd.Flags().IntVar(&limit, "limit", 0, "the most lines to list; 0 for all")
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "wait for the running application's next commits")
	return cmd
}

func (a *app) listCommits(ctx context.Context, dir string, request control.Request, limit int) error {
	return a.withOperator(ctx, reading(dir), func(operator control.Operator) error {
		if _, running := operator.(control.Client); request.Follow && !running {
			return fmt.Errorf("no application has %s open, so there is nothing to follow", dir)
		}
		listed := 0
		err := operator.Do(ctx, request, func(reply control.Reply) error {
			err := a.printCommit(reply.Commit)
			if err == nil && request.Follow {
				err = a.out.Flush()
			}
			if listed++; err == nil && listed == limit {
				return errEnough
			}
			return err
		})
		switch {
		case errors.Is(err, errEnough), request.Follow && ctx.Err() != nil:
			return nil
		case err == nil && listed == 0 && !a.json:
			a.notef("The log holds no such commits: it is trimmed behind each checkpoint.")
		}
		return err
	})
}

func (a *app) printCommit(c *control.Commit) error {
	var parts []string
	if c.First < c.LSN {
		parts = append(parts, fmt.Sprintf("with all from commit %d", c.First))
	}
	if len(c.Pages) > 0 {
		parts = append(parts, fmt.Sprintf("%s %s (%s)", count(len(c.Pages), "page"), shorten(fmt.Sprint(c.Pages), cellWidth), size(c.PageBytes)))
	}
	if len(c.Deletes) > 0 {
		parts = append(parts, count(len(c.Deletes), "page")+" deleted")
	}
	for _, queue := range slices.Sorted(maps.Keys(c.Jobs)) {
		parts = append(parts, count(c.Jobs[queue], "job")+" for "+queue)
	}
	if c.Settlements > 0 {
		parts = append(parts, count(c.Settlements, "job")+" settled")
	}
	if c.Marks > 0 {
		parts = append(parts, count(c.Marks, "mark"))
	}
	if len(parts) == 0 {
		parts = append(parts, "no pages or jobs")
	}
	return a.result(c, "%-8d  %s  %s", c.LSN, timestamp(c.Time), strings.Join(parts, ", "))
}

func (a *app) listPoints(ctx context.Context, url string, from volume.LSN, limit int) error {
	return withStore(ctx, url, func(store remote.Store) error {
		listed := 0
		for point, err := range rollup.Points(ctx, store) {
			if err != nil || point.LSN < from {
				return err
			}
			err = errors.Join(a.result(point, "%-8d  %s", point.LSN, timestamp(point.Time)), a.out.Flush())
			if listed++; err != nil || listed == limit {
				return err
			}
		}
		return nil
	})
}
