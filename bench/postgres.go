package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/graftbox/graftbox/internal/testserver"
)

// nobody is the user and group that PostgreSQL runs as when this program is root, which it refuses to be.
const nobody = 65534

// startPostgres starts a new cluster on loopback and returns its URL. Commits are
// synced, which is the default.
func startPostgres(t *trial) string {
	dir := t.TempDir()
	// SIGQUIT has the server end its own children before it exits.
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		t.must(os.Chown(dir, nobody, nobody))
	}
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(peerProgram(t, program), append([]string{"-D", dir}, args...)...)
		cmd.Dir, cmd.SysProcAttr = "/", attributes
		return cmd
	}
	output, err := command("initdb", "--username=bench", "--auth=trust", "--no-locale", "--encoding=UTF8", "--no-sync").CombinedOutput()
	if err != nil {
		t.Fatalf("initdb: %v: %s (as root, user %d must be able to reach the program and -dir)", err, output, nobody)
	}
	t.must(flushFilesystem(dir))

	addr := testserver.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	server := command("postgres", "-h", host, "-p", port, "-k", "",
		"-c", "shared_buffers=512MB", "-c", "max_wal_size=4GB", "-c", "jit=off")
	var log bytes.Buffer
	server.Stderr = &log
	t.must(server.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = server.Wait()
	}()
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGQUIT) // fails only if it has ended already
		<-exited
	})

	url := fmt.Sprintf("postgres://bench@%s/postgres?sslmode=disable", addr)
	t.await("PostgreSQL", func() bool {
		select {
		case <-exited:
			t.Fatalf("PostgreSQL exited: %s", &log)
		default:
		}
		conn, err := pgx.Connect(t.ctx, url)
		return err == nil && conn.Close(t.ctx) == nil
	})
	return url
}

// peerProgram finds a program, or skips the trial.
func peerProgram(t *trial, name string) string {
	for _, candidate := range []string{filepath.Join(repository(), ".tools", "peers", "bin", name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Skipf("%s is neither in .tools/peers/bin nor in PATH; `make bench` installs it when micromamba is present", name)
	return ""
}
