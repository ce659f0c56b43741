package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
)

func (a *app) detachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "detach DIR",
		Short: "Let a directory go on without its remote",
		Long: `Let a directory that has had a remote take commits without one. Those commits are on
this disk only. The remote is not contacted, and stays as it is.`,
		Example: "  graftbox detach data/orders",
		Args:    takes(1, 1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			at, err := a.openOnce(ctx, args[0], "", func(opts *graftbox.Options) { opts.Detach = true })
			if err != nil {
				return err
			}
			return a.result(at, "Detached %s at commit %d. New commits are not replicated.", at.Group, at.Head)
		}),
	}
}
