package volume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

const (
	identityName    = "VOLUME"
	identityMagic   = "GBOXVOL\n"
	identityVersion = 1
	logDir          = "log"
)

// dataDirs hold everything that a restore replaces.
var dataDirs = []string{logDir, store.IndexDir, store.BodiesDir}

// phase says how much of a volume a directory holds. It is raised last, so that
// a creation which was cut short is never taken for damage, nor damage for one.
type phase uint8

const (
	phaseEmpty   phase = iota // nothing yet, whatever files there are
	phaseCopying              // part of a restore
	phaseWhole
)

// identity is the contents of the VOLUME file.
type identity struct {
	phase phase
	group branded.ID
	// attached says that the directory has had a remote.
	attached bool
	// fencedAtClose is how far the remote had come at the last Close.
	fencedAtClose LSN
	note          []byte // the shadow's
	lineage       Lineage
}

func (id identity) lastOpening() Opening {
	if len(id.lineage) == 0 {
		return Opening{}
	}
	return id.lineage[len(id.lineage)-1]
}

func (id identity) encode() []byte {
	b := append(binary.AppendUvarint([]byte(identityMagic), identityVersion), byte(id.phase))
	b = record.AppendBool(record.AppendBytes(b, id.group.String()), id.attached)
	b = id.lineage.Append(record.AppendBytes(binary.AppendUvarint(b, uint64(id.fencedAtClose)), id.note))
	return binary.LittleEndian.AppendUint64(b, xxh3.Hash(b))
}

func decodeIdentity(b []byte) (id identity, err error) {
	body := b[:max(len(b)-8, 0)]
	if !bytes.HasPrefix(body, []byte(identityMagic)) || binary.LittleEndian.Uint64(b[len(body):]) != xxh3.Hash(body) {
		return id, record.Corruptf("it fails its checksum, or is not graftbox's")
	}
	r := record.NewReader(body[len(identityMagic):])
	if version := r.Uvarint(); version != identityVersion {
		return id, fmt.Errorf("the volume has format %d, and this graftbox reads format %d: upgrade graftbox", version, identityVersion)
	}
	if id.phase = phase(r.Byte()); id.group.UnmarshalText(r.Bytes()) != nil || id.phase > phaseWhole {
		r.Fail()
	}
	id.attached, id.fencedAtClose, id.note, id.lineage = r.Bool(), LSN(r.Uvarint()), r.Bytes(), record.ReadLineage(&r)
	return id, r.Finish("identity")
}

// identityFile keeps the VOLUME file and its copy in memory in step.
type identityFile struct {
	fs   disk.FS
	path string

	writeMu sync.Mutex
	mu      sync.Mutex
	current identity
}

func (f *identityFile) get() identity {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// update changes the file durably. change must replace slices, not write to them.
func (f *identityFile) update(change func(*identity)) error {
	f.writeMu.Lock()
	defer f.writeMu.Unlock()
	next := f.get()
	change(&next)
	err := disk.Replace(f.fs, f.path, func(w io.Writer) error {
		_, err := w.Write(next.encode())
		return err
	})
	if err == nil {
		f.mu.Lock()
		f.current = next
		f.mu.Unlock()
	}
	return err
}

// load reads the file. A directory without one must hold nothing else.
func (f *identityFile) load(fsys disk.FS, dir string) error {
	f.fs, f.path = fsys, fsys.PathJoin(dir, identityName)
	b, err := disk.ReadFile(fsys, f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return checkEmpty(fsys, dir)
	}
	if err == nil {
		f.current, err = decodeIdentity(b)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	return nil
}

// harmlessNames may be in a directory that counts as empty.
var harmlessNames = []string{identityName + disk.TempSuffix, disk.LockName, "control.sock", "lost+found", ".DS_Store", ".gitkeep", ".gitignore"}

func checkEmpty(fsys disk.FS, dir string) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(harmlessNames, name) })
	switch {
	case len(names) == 0:
		return nil
	case slices.Contains(names, logDir) && slices.Contains(names, store.IndexDir):
		return record.Corruptf("%s has a volume's files but not its %s file; restore it into an empty directory", dir, identityName)
	}
	return fmt.Errorf("%s is not a graftbox volume, and is not empty (it holds %q): choose an empty or new directory", dir, slices.Min(names))
}
