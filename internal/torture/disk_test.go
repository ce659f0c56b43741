package torture

import (
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const sectorBytes = 512

// simDisk is a filesystem that knows what is durable. Unlike Pebble's MemFS it
// tears writes by the sector, forgets the pages of a failed sync as Linux does,
// and can outlive a process with its unsynced data still unsynced.
type simDisk struct {
	hooks diskHooks
	mu    sync.Mutex
	root  *inode
}

type diskOp int

const (
	opName diskOp = iota // create, rename or remove
	opWrite
	opSync
)

// diskHooks is how a process's faults reach its disk.
type diskHooks interface {
	// beforeDiskOp may block, or fail the operation. growth is the bytes that it adds to a file.
	beforeDiskOp(op diskOp, name string, growth int) error
	freeBytes() uint64
}

type inode struct {
	data, durable []byte
	dirty         map[int]bool // by sector

	// names is nil in a file.
	names, durableNames map[string]*inode
	changes             []nameChange // since the last sync
}

// nameChange is atomic. A rename has both names.
type nameChange struct {
	removed, added string
	node           *inode
}

func (c nameChange) apply(names map[string]*inode) {
	if delete(names, c.removed); c.added != "" {
		names[c.added] = c.node
	}
}

func newDir() *inode { return &inode{names: map[string]*inode{}, durableNames: map[string]*inode{}} }

func newSimDisk() *simDisk { return &simDisk{root: newDir()} }

func (n *inode) change(c nameChange) {
	c.apply(n.names)
	n.changes = append(n.changes, c)
}

// writeBack makes the chosen dirty sectors durable, and marks them all clean.
func (n *inode) writeBack(chosen func() bool) {
	for _, sector := range slices.Sorted(maps.Keys(n.dirty)) {
		if start, end := sector*sectorBytes, min((sector+1)*sectorBytes, len(n.data)); chosen() {
			n.durable = extend(n.durable, end)
			copy(n.durable[start:], n.data[start:end])
		}
	}
	clear(n.dirty)
}

func extend(b []byte, size int) []byte { return append(b, make([]byte, max(size-len(b), 0))...) }

// afterKill returns the disk as the next process finds it. d stays with the dead one.
func (d *simDisk) afterKill() *simDisk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &simDisk{root: d.root.clone(map[*inode]*inode{})}
}

func (n *inode) clone(clones map[*inode]*inode) *inode {
	if n == nil || clones[n] != nil {
		return clones[n]
	}
	c := &inode{
		data: slices.Clone(n.data), durable: slices.Clone(n.durable), dirty: maps.Clone(n.dirty),
		names: maps.Clone(n.names), durableNames: maps.Clone(n.durableNames), changes: slices.Clone(n.changes),
	}
	clones[n] = c
	for _, names := range []map[string]*inode{c.names, c.durableNames} {
		for name, child := range names {
			names[name] = child.clone(clones)
		}
	}
	for i := range c.changes {
		c.changes[i].node = c.changes[i].node.clone(clones)
	}
	return c
}

// losePower keeps any subset of the unsynced sectors. Of each directory's unsynced
// changes it keeps the first few, as a journal does, and any of the later creations.
func (d *simDisk) losePower(rng *rand.Rand) {
	d.mu.Lock()
	defer d.mu.Unlock()
	share := []float64{0, 0.5, 0.9}[rng.IntN(3)]
	d.root.losePower(rng, func() bool { return rng.Float64() < share })
}

func (n *inode) losePower(rng *rand.Rand, survives func() bool) {
	if n.names == nil {
		if n.writeBack(survives); survives() {
			n.durable = extend(n.durable, len(n.data))
		}
		n.data = slices.Clone(n.durable)
		return
	}
	journalled := rng.IntN(len(n.changes) + 1)
	for i, c := range n.changes {
		if i < journalled || c.removed == "" && survives() {
			c.apply(n.durableNames)
		}
	}
	n.names, n.changes = maps.Clone(n.durableNames), nil
	for _, name := range slices.Sorted(maps.Keys(n.names)) {
		n.names[name].losePower(rng, survives)
	}
}

func (d *simDisk) find(name string) (*inode, error) {
	n := d.root
	for element := range strings.SplitSeq(path.Clean(name), "/") {
		if element == "" || element == "." {
			continue
		}
		if n = n.names[element]; n == nil {
			return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOENT}
		}
	}
	return n, nil
}

// edit changes the directory that holds name.
func (d *simDisk) edit(name string, change func(dir *inode, base string) error) error {
	if err := d.hooks.beforeDiskOp(opName, name, 0); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, err := d.find(path.Dir(name))
	if err != nil {
		return err
	}
	return change(dir, path.Base(name))
}

func (d *simDisk) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	err := d.edit(name, func(dir *inode, base string) error {
		dir.change(nameChange{added: base, node: &inode{dirty: map[int]bool{}}})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return d.Open(name)
}

func (d *simDisk) MkdirAll(name string, mode os.FileMode) error {
	if _, err := d.Stat(name); err == nil {
		return nil
	}
	if err := d.MkdirAll(path.Dir(name), mode); err != nil {
		return err
	}
	return d.edit(name, func(dir *inode, base string) error {
		dir.change(nameChange{added: base, node: newDir()})
		return nil
	})
}

func (d *simDisk) Remove(name string) error { return d.Rename(name, "") }

func (d *simDisk) RemoveAll(name string) error {
	names, err := d.List(name)
	if err != nil {
		return nil // it is not there
	}
	for _, child := range names {
		if err := d.RemoveAll(path.Join(name, child)); err != nil {
			return err
		}
	}
	return d.Remove(name)
}

// Rename works within one directory.
func (d *simDisk) Rename(from, to string) error {
	return d.edit(from, func(dir *inode, base string) error {
		node, err := d.find(from)
		if err == nil {
			_, added := path.Split(to)
			dir.change(nameChange{removed: base, added: added, node: node})
		}
		return err
	})
}

func (d *simDisk) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	node, err := d.find(name)
	if err != nil {
		return nil, err
	}
	return &simFile{disk: d, name: name, node: node}, nil
}

func (d *simDisk) OpenReadWrite(name string, _ vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	return d.Open(name)
}

func (d *simDisk) OpenDir(name string) (vfs.File, error) { return d.Open(name) }

func (d *simDisk) List(name string) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, err := d.find(name)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(dir.names)), nil
}

func (d *simDisk) Stat(name string) (vfs.FileInfo, error) {
	f, err := d.Open(name)
	if err != nil {
		return nil, err
	}
	return f.Stat()
}

func (d *simDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: diskBytes, AvailBytes: d.hooks.freeBytes()}, nil
}

// Lock has nothing to refuse, since each process has a copy of its own.
func (*simDisk) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (*simDisk) Link(string, string) error { return syscall.ENOTSUP }
func (*simDisk) ReuseForWrite(string, string, vfs.DiskWriteCategory) (vfs.File, error) {
	return nil, syscall.ENOTSUP
}
func (*simDisk) PathBase(name string) string        { return path.Base(name) }
func (*simDisk) PathDir(name string) string         { return path.Dir(name) }
func (*simDisk) PathJoin(elements ...string) string { return path.Join(elements...) }
func (*simDisk) Unwrap() vfs.FS                     { return nil }

type simFile struct {
	disk   *simDisk
	name   string
	node   *inode
	offset int64
}

func (f *simFile) ReadAt(b []byte, offset int64) (int, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	n := copy(b, f.node.data[min(int(offset), len(f.node.data)):])
	if n < len(b) {
		return n, io.EOF
	}
	return n, nil
}

func (f *simFile) Read(b []byte) (int, error) {
	n, err := f.ReadAt(b, f.offset)
	if f.offset += int64(n); n > 0 {
		return n, nil
	}
	return 0, err
}

// WriteAt writes half of b when it fails.
func (f *simFile) WriteAt(b []byte, offset int64) (int, error) {
	err := f.disk.hooks.beforeDiskOp(opWrite, f.name, max(int(offset-f.info().size)+len(b), 0))
	if err != nil {
		b = b[:len(b)/2]
	}
	if len(b) == 0 {
		return 0, err
	}
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	end := int(offset) + len(b)
	f.node.data = extend(f.node.data, end)
	for sector := int(offset) / sectorBytes; sector*sectorBytes < end; sector++ {
		f.node.dirty[sector] = true
	}
	return copy(f.node.data[offset:], b), err
}

func (f *simFile) Write(b []byte) (int, error) {
	n, err := f.WriteAt(b, f.offset)
	f.offset += int64(n)
	return n, err
}

// Sync, when it fails, leaves every other sector readable but never to be written.
func (f *simFile) Sync() error {
	err := f.disk.hooks.beforeDiskOp(opSync, f.name, 0)
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	written := true
	f.node.writeBack(func() bool {
		written = err == nil || !written
		return written
	})
	if err == nil {
		f.node.durableNames, f.node.changes = maps.Clone(f.node.names), nil
	}
	return err
}

func (f *simFile) info() fileInfo {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return fileInfo{path.Base(f.name), int64(len(f.node.data)), f.node.names != nil}
}

func (f *simFile) Stat() (vfs.FileInfo, error)  { return f.info(), nil }
func (f *simFile) SyncData() error              { return f.Sync() }
func (*simFile) SyncTo(int64) (bool, error)     { return false, nil }
func (*simFile) Preallocate(int64, int64) error { return nil }
func (*simFile) Prefetch(int64, int64) error    { return nil }
func (*simFile) Fd() uintptr                    { return vfs.InvalidFd }
func (*simFile) Close() error                   { return nil }

type fileInfo struct {
	name string
	size int64
	dir  bool
}

func (i fileInfo) Name() string         { return i.name }
func (i fileInfo) Size() int64          { return i.size }
func (i fileInfo) IsDir() bool          { return i.dir }
func (fileInfo) Mode() fs.FileMode      { return 0o700 }
func (fileInfo) ModTime() time.Time     { return time.Time{} }
func (fileInfo) Sys() any               { return nil }
func (fileInfo) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }
