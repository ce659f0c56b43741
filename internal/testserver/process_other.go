//go:build !linux

package testserver

import "os/exec"

// Only Linux has a parent-death signal. Elsewhere the test's clean-up ends the child.
func dieWithParent(*exec.Cmd) {}
