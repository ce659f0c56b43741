package testserver

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// T is the part of testing.TB that a server needs, so that a benchmark program
// can supply its own. Fatalf and Skipf must not return.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Torture reports whether the long versions of the tests were asked for.
func Torture() bool { return os.Getenv("GRAFTBOX_TORTURE") == "1" }

// Program returns the path of a server's executable, or ends the test.
func Program(t T, name string) string {
	t.Helper()
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	_, source, _, _ := runtime.Caller(0)
	installed := filepath.Join(filepath.Dir(source), "..", "..", ".tools", "servers", "bin", name)
	if path, err := exec.LookPath(installed); err == nil {
		return path
	}
	const missing = "%s is neither in PATH nor in .tools/servers/bin; `make test` installs it when micromamba is present"
	if os.Getenv("CI") != "" {
		t.Fatalf(missing, name)
	}
	t.Skipf(missing, name)
	return ""
}

// FreeAddr returns a loopback address whose port was free a moment ago.
func FreeAddr(t T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testserver: %v", err)
	}
}
