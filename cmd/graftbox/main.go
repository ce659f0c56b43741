// Command graftbox operates graftbox volumes. docs/cli.md is its manual.
package main

import (
	"os"

	"github.com/graftbox/graftbox/internal/cli"
)

// version is set by the linker in a release.
var version string

func main() { os.Exit(cli.Main(version)) }
