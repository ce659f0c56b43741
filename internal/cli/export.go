package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox/sqlite"
)

func (a *app) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export VOLUME FILE",
		Short: "Write a volume's database to a new SQLite file",
		Long: `Write a volume's database to a new SQLite file, which appears whole or not at all.
A file that exists is never replaced.`,
		Example: "  graftbox export s3://bucket/orders orders.db",
		Args:    takes(2, 2),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			return a.transfer(ctx, reading(args[0]), args[1], sqlite.Export, "exporting", "Exported %s to %s.")
		}),
	}
}
