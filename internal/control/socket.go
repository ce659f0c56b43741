package control

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// SocketName is the socket's name in a volume's directory.
const SocketName = "control.sock"

// maxSocketPath is the room in a socket address on macOS, which has less than Linux.
const maxSocketPath = 103

// withSocketPath calls use with a path to dir's socket that fits in a socket address.
func withSocketPath(dir string, use func(path string) error) error {
	// An absolute path never starts with '@', which would name an abstract socket.
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if len(dir)+1+len(SocketName) > maxSocketPath {
		short, release, err := alias(dir)
		if err != nil {
			return err
		}
		defer release()
		dir = short
	}
	return use(filepath.Join(dir, SocketName))
}

// listen replaces the socket that a killed owner may have left. It does not use
// net.Listen, which would take connections before the mode could be set.
func listen(path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), path)
	defer socket.Close()
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, os.NewSyscallError("listen", err)
	}
	return net.FileListener(socket)
}
