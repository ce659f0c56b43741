package golden

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// Path returns where the named golden file or directory is.
func Path(name string) string {
	_, here, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(here), "..", "..", "testdata", filepath.FromSlash(name))
}

// Wanted reports whether the caller should write the named golden file or
// directory: it is missing, and GRAFTBOX_WRITE_GOLDEN is set.
func Wanted(name string) bool {
	_, err := os.Stat(Path(name))
	return err != nil && os.Getenv("GRAFTBOX_WRITE_GOLDEN") != ""
}

// Equal checks that got is what the named golden file holds, and returns that.
func Equal(t testing.TB, name string, got []byte) []byte {
	t.Helper()
	if Wanted(name) {
		require.NoError(t, os.MkdirAll(filepath.Dir(Path(name)), 0o755))
		require.NoError(t, os.WriteFile(Path(name), got, 0o644))
	}
	want, err := os.ReadFile(Path(name))
	require.NoError(t, err)
	require.Equal(t, want, got, "the encoding no longer matches %s", name)
	return want
}

// CopyDir copies the named golden directory to a temporary one, and returns that.
func CopyDir(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "golden")
	require.NoError(t, os.CopyFS(dir, os.DirFS(Path(name))))
	return dir
}
