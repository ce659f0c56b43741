package testserver

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// ValkeyServer is a running valkey-server.
type ValkeyServer struct {
	URL  string // valkey://127.0.0.1:PORT, or valkeys:// with TLS
	Addr string
	Dir  string       // where SAVE writes dump.rdb, which Start loads again
	TLS  *Certificate // nil without TLS

	t       T
	program string
	args    []string
	process *Process
}

// Valkey starts a server that persists nothing unless extraArgs or SAVE tell it to.
func Valkey(t T, extraArgs ...string) *ValkeyServer {
	t.Helper()
	return startValkey(t, nil, extraArgs)
}

// ValkeyTLS is Valkey with a port that speaks only TLS.
func ValkeyTLS(t T, extraArgs ...string) *ValkeyServer {
	t.Helper()
	return startValkey(t, newCertificate(t), extraArgs)
}

func startValkey(t T, cert *Certificate, args []string) *ValkeyServer {
	t.Helper()
	s := &ValkeyServer{t: t, program: Program(t, "valkey-server"), Dir: t.TempDir(), TLS: cert, args: args}
	t.Cleanup(s.Kill)
	onFreePort(t, func(addr string) error {
		s.Addr = addr
		return s.start()
	})
	s.URL = "valkey://" + s.Addr
	if cert != nil {
		s.URL = "valkeys://" + s.Addr
	}
	return s
}

// Kill ends the server with SIGKILL.
func (s *ValkeyServer) Kill() { s.process.Kill() }

// Start runs a killed server again on the same port and directory.
func (s *ValkeyServer) Start() {
	s.t.Helper()
	must(s.t, s.start())
}

// listenArgs has a server listen on addr. With a certificate it speaks only TLS, to its peers too.
func listenArgs(addr string, cert *Certificate) []string {
	host, port, _ := net.SplitHostPort(addr)
	if cert == nil {
		return []string{"--bind", host, "--port", port}
	}
	return []string{
		"--bind", host, "--port", "0", "--tls-port", port, "--tls-auth-clients", "no",
		"--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile, "--tls-ca-cert-file", cert.CertFile,
		"--tls-cluster", "yes", "--tls-replication", "yes",
	}
}

func (s *ValkeyServer) start() (err error) {
	args := append(listenArgs(s.Addr, s.TLS), "--dir", s.Dir, "--save", "", "--appendonly", "no")
	logPath := filepath.Join(s.Dir, "valkey.log")
	// The log, unlike a PING, cannot be answered by another test's server.
	s.process, err = spawnServer(exec.Command(s.program, append(args, s.args...)...), logPath, func() bool {
		log, _ := os.ReadFile(logPath)
		return bytes.Contains(log, []byte("Ready to accept connections"))
	})
	return err
}
