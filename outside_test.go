package graftbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/testserver"
)

// TestUseFromOutsideTheCheckout takes the last commit the three ways that a user
// can. It needs no network: the local module cache serves the dependencies.
func TestUseFromOutsideTheCheckout(t *testing.T) {
	if !testserver.Torture() {
		t.Skip("it builds everything anew; set GRAFTBOX_TORTURE=1")
	}
	var env []string
	run := func(t *testing.T, dir string, argv ...string) string {
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir, append(cmd.Environ(), env...)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%v: %s", argv, output)
		return strings.TrimSpace(string(output))
	}
	home := t.TempDir()
	clone := filepath.Join(home, "clone")
	run(t, ".", "git", "clone", "--quiet", ".", clone)
	require.NotContains(t, run(t, clone, "go", "mod", "edit", "-json"), `"Old"`, "go install refuses a go.mod with a replace")
	env = []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + clone + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GOPRIVATE=" + module, "GIT_ALLOW_PROTOCOL=file",
		"GOPROXY=file://" + run(t, ".", "go", "env", "GOMODCACHE") + "/cache/download", "GOSUMDB=off", "GOTOOLCHAIN=local",
		"GOMODCACHE=" + filepath.Join(home, "modules"), "GOBIN=" + filepath.Join(home, "bin"),
		"GOFLAGS=-trimpath -modcacherw", "CGO_ENABLED=0", "AWS_EC2_METADATA_DISABLED=true",
	}

	t.Run("go install", func(t *testing.T) {
		run(t, home, "go", "install", module+"/cmd/graftbox@latest")
		require.Regexp(t, `^graftbox v\d`, run(t, home, "bin/graftbox", "version"))
		require.Contains(t, run(t, home, "bin/graftbox", "demo"), "\nOK: ")
	})
	t.Run("a new module", func(t *testing.T) {
		app := filepath.Join(home, "app")
		require.NoError(t, os.CopyFS(app, os.DirFS(filepath.Join(clone, "examples", "quickstart"))))
		run(t, app, "go", "mod", "init", "example.com/app")
		run(t, app, "go", "get", module+"@latest")
		require.Contains(t, run(t, app, "go", "run", "."), "sent the receipt for order 1")
	})
	t.Run("the archive", func(t *testing.T) {
		run(t, clone, "make", "dist", "VERSION=v9.9.9", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
		name := "graftbox_v9.9.9_" + runtime.GOOS + "_" + runtime.GOARCH
		run(t, home, "tar", "-xzf", filepath.Join(clone, "dist", name+".tar.gz"))
		require.Contains(t, run(t, home, name+"/graftbox", "version"), "graftbox v9.9.9")
		require.Contains(t, run(t, home, name+"/graftbox", "demo"), "\nOK: ")
	})
}
