package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
)

type machine struct {
	CPU        string `json:"cpu"`
	Cores      int    `json:"cores"`
	Memory     uint64 `json:"memory_bytes"`
	Filesystem string `json:"filesystem"`
	Go         string `json:"go"`
}

// describeMachine leaves out what it cannot learn.
func describeMachine(dir string) machine {
	m := machine{Cores: runtime.GOMAXPROCS(0), Go: runtime.Version()}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
			m.CPU = cpus[0].ModelName
		}
		if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil {
			m.Memory = *memory.MemTotalBytes
		}
	}
	mounts, _ := procfs.GetMounts()
	longest := 0
	for _, mount := range mounts {
		if point := strings.TrimSuffix(mount.MountPoint, "/") + "/"; strings.HasPrefix(dir, point) && len(point) >= longest {
			m.Filesystem, longest = mount.FSType, len(point)
		}
	}
	return m
}

func (m machine) String() string {
	return fmt.Sprintf("%d cores of %s, %s, %s, %s", m.Cores, m.CPU, humanize.IBytes(m.Memory), m.Filesystem, m.Go)
}

// resetPeakMemory lowers this process's high-water mark to what is resident now.
func resetPeakMemory() error { return os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) }

// readMemory notes this process's peak resident memory, and what the servers that
// it started hold now. Memory that their processes share counts once.
func readMemory(into sample) error {
	all, err := procfs.AllProcs()
	if err != nil {
		return err
	}
	children := map[int][]procfs.Proc{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], p)
		}
	}
	var held uint64
	for servers := children[os.Getpid()]; len(servers) > 0; servers = append(servers[1:], children[servers[0].PID]...) {
		if maps, err := servers[0].ProcSMapsRollup(); err == nil {
			held += maps.Pss
		}
	}
	if held > 0 {
		into[serverMemory] = float64(held)
	}
	into[peakMemory], err = peakResident(os.Getpid())
	return err
}

func peakResident(pid int) (bytes float64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return float64(status.VmHWM), err
}

// diskUsage is the space that the files under dir take. They may come and go meanwhile.
func diskUsage(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

// moduleVersion returns the version of a module that is linked into this program.
func moduleVersion(path string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == path {
				return module.Version
			}
		}
	}
	return ""
}

// repository is the checkout that this program was built from.
func repository() string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Dir(filepath.Dir(source))
}
