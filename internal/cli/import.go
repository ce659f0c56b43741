package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

func (a *app) importCommand() *cobra.Command {
	var remoteURL string
	cmd := &cobra.Command{
		Use:   "import DIR FILE",
		Short: "Copy an SQLite file into a volume that has no database",
		Long: `Copy an SQLite file into a volume that has no database. The volume is created if need be.
The file is only read, and may be in use. An import that was cut short can be run again.`,
		Example: "  graftbox import data/orders orders.db --remote s3://bucket/orders",
		Args:    takes(2, 2),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			if err := needDir(args[0]); err != nil {
				return err
			}
			opts, err := writing(args[0], remoteURL)
			if err != nil {
				return err
			}
			if _, err := os.Stat(args[1]); err != nil { // before a volume is made for it
				return err
			}
			opts.MustExist = false
			return a.transfer(ctx, opts, args[1], sqlite.Import, "importing", "Imported %s from %s.")
		}),
	}
	remoteFlag(cmd, &remoteURL)
	return cmd
}

// transfer runs sqlite.Import or sqlite.Export.
func (a *app) transfer(ctx context.Context, opts graftbox.Options, file string,
	copyDatabase func(context.Context, *volume.Volume, string, sqlite.Progress) error, doing, summary string,
) error {
	var bytes int64
	err := a.withDatabase(ctx, opts, func(vol *volume.Volume) error {
		shown := a.newProgress(doing, unknownTotal)
		defer shown.end()
		return copyDatabase(ctx, vol, file, func(done, total int64) {
			bytes = total
			shown.copied(done, total)
		})
	})
	if err != nil {
		return err
	}
	return a.result(map[string]any{"file": file, "bytes": bytes}, summary, size(bytes), file)
}
