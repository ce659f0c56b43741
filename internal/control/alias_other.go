//go:build !linux

package control

import (
	"os"
	"path/filepath"
)

// alias returns a short path to dir, valid until release is called.
func alias(dir string) (short string, release func(), err error) {
	// Not os.TempDir, which on macOS takes half of a socket address by itself.
	private, err := os.MkdirTemp("/tmp", "graftbox")
	if err != nil {
		return "", nil, err
	}
	short, release = filepath.Join(private, "dir"), func() { _ = os.RemoveAll(private) }
	if err := os.Symlink(dir, short); err != nil {
		release()
		return "", nil, err
	}
	return short, release, nil
}
