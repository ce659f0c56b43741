package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/volume"
)

// position is where an opening found a volume.
type position struct {
	Group branded.ID `json:"group"`
	Head  volume.LSN `json:"head"`
}

// openOnce opens a directory for writing and closes it, for the sake of what the opening does.
func (a *app) openOnce(ctx context.Context, dir, remoteURL string, choose func(*graftbox.Options)) (at position, err error) {
	if err := needDir(dir); err != nil {
		return at, err
	}
	opts, err := writing(dir, remoteURL)
	if err != nil {
		return at, err
	}
	choose(&opts)
	err = a.withBox(ctx, opts, func(box *graftbox.Box) error {
		at = position{box.Volume().Group(), box.Volume().Head()}
		return nil
	})
	return at, err
}

func (a *app) takeoverCommand() *cobra.Command {
	var remoteURL string
	cmd := &cobra.Command{
		Use:   "takeover DIR --remote URL",
		Short: "Take a remote from a writer that is gone",
		Long: `Claim a remote that its writer has not released, bring DIR up to date, and release
the remote again, so that an application can open it with no special option.

If the old writer still runs, it is fenced: it stops at its next upload.`,
		Example: "  graftbox takeover data/orders --remote s3://bucket/orders",
		Args:    takes(1, 1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			if _, err := inspect(ctx, remoteURL); err != nil { // a misspelt remote must not become a new one
				return err
			}
			at, err := a.openOnce(ctx, args[0], remoteURL, func(opts *graftbox.Options) { opts.Takeover = true })
			if err != nil {
				return err
			}
			return a.result(at, "Took over %s at commit %d. The remote is free for the next writer.", at.Group, at.Head)
		}),
	}
	remoteFlag(cmd, &remoteURL)
	_ = cmd.MarkFlagRequired("remote")
	return cmd
}
