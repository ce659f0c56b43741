package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
)

func (a *app) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify VOLUME",
		Short: "Read a whole volume and check every checksum",
		Long: `Read a whole volume and check every checksum. For a remote, that is all that any
restore point needs. Its writer may go on meanwhile. Damage gives exit status 1.`,
		Example: `  graftbox verify data/orders
  graftbox verify s3://bucket/orders`,
		Args: takes(1, 1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			if isRemote(args[0]) {
				return a.verifyRemote(ctx, args[0])
			}
			return a.verifyDir(ctx, args[0])
		}),
	}
}

func (a *app) verifyDir(ctx context.Context, dir string) error {
	var total control.Verified
	shown := a.newProgress("verifying", unknownTotal)
	err := a.ask(ctx, reading(dir), control.Request{Op: control.OpVerify}, func(reply control.Reply) error {
		total = *reply.Verified
		shown.set(total.Bytes)
		return nil
	})
	if shown.end(); err != nil {
		return err
	}
	return a.result(total, "No damage in %s, %s, %s and %s (%s).", count(total.Commits, "logged commit"),
		count(total.Pages, "page"), count(total.Marks, "mark"), count(total.Intents, "job"), size(total.Bytes))
}

func (a *app) verifyRemote(ctx context.Context, url string) error {
	return withStore(ctx, url, func(store remote.Store) error {
		shown := a.newProgress("verifying", unknownTotal)
		total, err := rollup.Verify(ctx, store, func(p rollup.Progress) { shown.set(p.Bytes) })
		if shown.end(); err != nil {
			return err
		}
		return a.result(total, "No damage in %s (%s). Commits %d to %d can be restored.",
			count(total.Slots, "slot"), size(total.Bytes), total.Oldest.LSN, total.Newest.LSN)
	})
}
