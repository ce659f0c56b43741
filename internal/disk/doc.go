// Package disk is the one door to the filesystem. Everything goes through
// Pebble's vfs.FS, so that a test can swap in one that loses power, fails or
// fills up. [OS] is the real one: its files are owner-only, and every sync
// reaches the medium (F_FULLFSYNC on macOS).
package disk
