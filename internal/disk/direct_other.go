//go:build !linux

package disk

// openDirect declines: on macOS, O_DSYNC does not flush the drive's cache, and
// os.File.Sync does.
func openDirect(string, bool) (BlockFile, bool) { return nil, false }
