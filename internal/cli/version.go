package cli

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  graftbox version --json",
		Args:    takes(0, 0),
		RunE: a.runs(func(context.Context, []string) error {
			build := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{a.buildVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.result(build, "graftbox %s %s %s", build.Version, build.Go, build.Platform)
		}),
	}
}

// buildVersion is the release's version, or else the one that the go command recorded.
func (a *app) buildVersion() string {
	var recorded string
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return cmp.Or(a.version, recorded, "(devel)")
}
