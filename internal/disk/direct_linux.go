package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// openDirect bypasses the page cache: a durable write is then one system call
// and no copy. It reports false where the filesystem will not have that.
func openDirect(name string, write bool) (BlockFile, bool) {
	flags := os.O_RDONLY
	if write {
		flags = os.O_RDWR | os.O_CREATE | unix.O_DSYNC
	}
	f, err := os.OpenFile(name, flags|unix.O_DIRECT, fileMode)
	return f, err == nil
}
