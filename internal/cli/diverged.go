package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

// comparison says how a directory's history relates to its remote's.
type comparison struct {
	// Relation is same, ahead, behind or diverged.
	Relation   string     `json:"relation"`
	Common     volume.LSN `json:"common"`
	LocalHead  volume.LSN `json:"local_head"`
	RemoteHead volume.LSN `json:"remote_head"`
	// SetAside are the files of earlier resolutions.
	SetAside []string `json:"set_aside"`
}

func (a *app) divergedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diverged",
		Short: "Inspect and resolve a directory that has commits which its remote lacks",
		Long: `A directory has diverged when it has commits that its remote lacks, and another
writer has gone on without them. The remote wins, and those commits are saved in a file.`,
		Example: `  graftbox diverged show data/orders --remote s3://bucket/orders
  graftbox diverged resolve data/orders --remote s3://bucket/orders
  graftbox diverged jobs data/orders/diverged-91-100-1f0c9a2e.commits | graftbox enqueue data/orders`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("choose show, resolve, jobs or commits") },
	}
	withRemote := func(name, short string, body func(ctx context.Context, dir, url string) error) *cobra.Command {
		var url string
		sub := &cobra.Command{
			Use: name + " DIR --remote URL", Short: short, Args: takes(1, 1),
			Example: "  graftbox diverged " + name + " data/orders --remote s3://bucket/orders",
			RunE:    a.runs(func(ctx context.Context, args []string) error { return body(ctx, args[0], url) }),
		}
		remoteFlag(sub, &url)
		_ = sub.MarkFlagRequired("remote")
		return sub
	}
	var takeover bool
	resolve := withRemote("resolve", "Save the commits that the remote lacks in a file, and go on from the remote",
		func(ctx context.Context, dir, url string) error { return a.resolveDivergence(ctx, dir, url, takeover) })
	resolve.Flags().BoolVar(&takeover, "takeover", false, "fence the other writer, if it has not released the remote")
	cmd.AddCommand(
		withRemote("show", "Compare a directory with its remote, changing neither", a.showDivergence), resolve,
		a.strandedCommand("jobs", "Print the jobs that the remote lacks, as input for enqueue", a.printAsideJobs),
		a.strandedCommand("commits", "List the commits that the remote lacks; with --json, their pages too", a.printAsideCommit),
	)
	return cmd
}

// strandedCommand makes a subcommand that reads the commits which a remote lacks:
// from the file that resolve wrote, or before that from the directory.
func (a *app) strandedCommand(name, short string, each func(volume.Commit) error) *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use:   name + " (FILE | DIR --remote URL)",
		Short: short,
		Example: "  graftbox diverged " + name + " data/orders --remote s3://bucket/orders\n" +
			"  graftbox diverged " + name + " data/orders/diverged-91-100-1f0c9a2e.commits",
		Args: takes(1, 1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			if url == "" {
				return eachCommit(volume.ReadSetAside(args[0]), 0, each)
			}
			c, err := a.compareDiverged(ctx, args[0], url)
			if err != nil {
				return err
			}
			return a.withBox(ctx, reading(args[0]), func(box *graftbox.Box) error {
				return eachCommit(box.Volume().Subscribe(ctx, c.Common+1), c.LocalHead, each)
			})
		}),
	}
	remoteFlag(cmd, &url)
	return cmd
}

// compareDiverged is compare, with an error unless the two have diverged.
func (a *app) compareDiverged(ctx context.Context, dir, url string) (comparison, error) {
	c, err := a.compare(ctx, dir, url)
	if err == nil && c.Relation != "diverged" {
		err = fmt.Errorf("%s has not diverged from that remote: 'graftbox diverged show' compares them", dir)
	}
	return c, err
}

func (a *app) compare(ctx context.Context, dir, url string) (c comparison, err error) {
	if err := needDir(dir); err != nil {
		return c, err
	}
	if !isRemote(url) {
		return c, usagef("--remote must be a URL, such as s3://bucket/prefix")
	}
	err = a.withBox(ctx, reading(dir), func(local *graftbox.Box) error {
		return a.withBox(ctx, reading(url), func(replica *graftbox.Box) error {
			ours, theirs := local.Volume(), replica.Volume()
			if ours.Group() != theirs.Group() {
				return fmt.Errorf("%s holds %s and the remote holds %s: they are two different volumes", dir, ours.Group(), theirs.Group())
			}
			c.LocalHead, c.RemoteHead = ours.Head(), theirs.Head()
			c.Common = record.CommonLSN(ours.Lineage(), c.LocalHead, theirs.Lineage(), c.RemoteHead)
			// A writer that opened without these commits has gone on, even if it has committed nothing.
			superseded := ours.Lineage().Index(theirs.Opening().Nonce) < 0
			c.Relation = relation(c.LocalHead > c.Common, c.RemoteHead > c.Common, superseded)
			return nil
		})
	})
	if err == nil {
		c.SetAside, err = setAsideFiles(dir)
	}
	return c, err
}

func relation(localHasMore, remoteHasMore, superseded bool) string {
	switch {
	case localHasMore && (remoteHasMore || superseded):
		return "diverged"
	case localHasMore:
		return "ahead"
	case remoteHasMore:
		return "behind"
	}
	return "same"
}

func setAsideFiles(dir string) ([]string, error) {
	names, err := fs.Glob(os.DirFS(dir), volume.SetAsidePattern)
	paths := []string{}
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths, err
}

func (a *app) showDivergence(ctx context.Context, dir, url string) error {
	c, err := a.compare(ctx, dir, url)
	if err != nil {
		return err
	}
	verdict := map[string]string{
		"same":   "The directory and the remote are the same.",
		"ahead":  "The directory is ahead, and its next opening will upload the rest.",
		"behind": "The directory is behind, and its next opening will catch up.",
		"diverged": fmt.Sprintf("They have diverged: commits %d to %d are only in the directory.\n"+
			"'graftbox diverged commits' lists them, and 'graftbox diverged resolve' sets them aside.", c.Common+1, c.LocalHead),
	}[c.Relation]
	for _, file := range c.SetAside {
		verdict += "\nSet aside earlier: " + file
	}
	return a.result(c, "The directory is at commit %d and the remote at %d. They share commits up to %d.\n%s", c.LocalHead, c.RemoteHead, c.Common, verdict)
}

func (a *app) resolveDivergence(ctx context.Context, dir, url string, takeover bool) error {
	if _, err := a.compareDiverged(ctx, dir, url); err != nil {
		return err
	}
	at, err := a.openOnce(ctx, dir, url, func(opts *graftbox.Options) { opts.SetAsideDiverged, opts.Takeover = true, takeover })
	if errors.Is(err, volume.ErrLocked) {
		return fmt.Errorf("%v; stop that writer, or add --takeover", err) //nolint:errorlint // the usual hint for a lock would mislead
	}
	if err != nil {
		return err
	}
	files, err := setAsideFiles(dir)
	done := struct {
		position
		SetAside []string `json:"set_aside"`
	}{at, files}
	return errors.Join(err, a.result(done, "The directory now follows the remote, at commit %d.\nThe commits that were set aside are in %s.", at.Head, english.WordSeries(files, "and")))
}

// eachCommit stops after the commit last, or at the end if that is 0.
func eachCommit(commits iter.Seq2[volume.Commit, error], last volume.LSN, each func(volume.Commit) error) error {
	for commit, err := range commits {
		if err == nil {
			err = each(commit)
		}
		if err != nil || commit.LSN == last {
			return err
		}
	}
	return nil
}

// printAsideJobs gives a job without a key its old id as one, so that loading the
// output twice does no harm.
func (a *app) printAsideJobs(commit volume.Commit) error {
	for _, entry := range commit.Intents {
		job := control.JobOf(entry)
		line := struct {
			Queue   string            `json:"queue"`
			Name    string            `json:"name,omitempty"`
			Version branded.ID        `json:"version,omitzero"`
			Key     string            `json:"key"`
			Headers map[string]string `json:"headers,omitempty"`
			control.Payload
			NotBefore time.Time `json:"not_before,omitzero"`
		}{job.Queue, job.Name, job.Version, cmp.Or(job.Key, job.ID.String()), job.Headers, job.Payload, job.NotBefore}
		if err := a.printJSON(line); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printAsideCommit(commit volume.Commit) error {
	if !a.json {
		return a.printCommit(control.CommitOf(commit))
	}
	return a.printJSON(struct {
		*control.Commit
		Contents map[volume.PageIdx][]byte `json:"pages_base64,omitempty"`
	}{control.CommitOf(commit), commit.Pages})
}
