package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

const bodySuffix = ".body"

// fileID numbers a body file. Numbers rise, and only the highest is appended to.
type fileID uint64

// bodyFiles is the folder of body files. A body file is bare bytes: what they
// are, and their checksums, are in the index.
type bodyFiles struct {
	fs   disk.FS
	dir  string
	open map[fileID]vfs.File // for reading
}

func (b *bodyFiles) path(id fileID) string {
	return b.fs.PathJoin(b.dir, fmt.Sprintf("%08d%s", id, bodySuffix))
}

func (b *bodyFiles) openAll(files map[fileID]fileUse) error {
	if b.open == nil {
		b.open = map[fileID]vfs.File{}
	}
	for id := range files {
		if b.open[id] != nil {
			continue
		}
		f, err := b.fs.Open(b.path(id))
		if errors.Is(err, fs.ErrNotExist) {
			return record.Corruptf("%s is missing", b.path(id))
		} else if err != nil {
			return err
		}
		b.open[id] = f
	}
	return nil
}

func (b *bodyFiles) handles(files map[fileID]fileUse) map[fileID]vfs.File {
	handles := make(map[fileID]vfs.File, len(files))
	for id := range files {
		handles[id] = b.open[id]
	}
	return handles
}

// removeUnused deletes the files that none of the versions has, those left by a crash included.
func (b *bodyFiles) removeUnused(versions []*Version) error {
	names, err := b.fs.List(b.dir)
	if errors.Is(err, fs.ErrNotExist) { // an empty folder does not survive every way of copying
		return nil
	}
	for _, name := range names {
		digits, ours := strings.CutSuffix(name, bodySuffix)
		number, notNumber := strconv.ParseUint(digits, 10, 64)
		id := fileID(number)
		if !ours || notNumber != nil || slices.ContainsFunc(versions, func(v *Version) bool { return v.files[id] != nil }) {
			continue
		}
		if f := b.open[id]; f != nil {
			err = errors.Join(err, f.Close())
			delete(b.open, id)
		}
		err = errors.Join(err, b.fs.Remove(b.fs.PathJoin(b.dir, name)))
	}
	return err
}

func (b *bodyFiles) closeAll() (err error) {
	for _, f := range b.open {
		err = errors.Join(err, f.Close())
	}
	return err
}

// appendBody appends the bytes that p points to.
func (v *Version) appendBody(dst []byte, p pointer) ([]byte, error) {
	f := v.files[p.file]
	if f == nil {
		return dst, record.Corruptf("the index points to %s, which it does not list", v.store.bodies.path(p.file))
	}
	grown := slices.Grow(dst, int(p.length))[:len(dst)+int(p.length)]
	body := grown[len(dst):]
	_, err := f.ReadAt(body, p.offset)
	if errors.Is(err, io.EOF) || err == nil && xxh3.Hash(body) != p.sum {
		err = record.Corruptf("%s fails its checksum at offset %d", v.store.bodies.path(p.file), p.offset)
	}
	if err != nil {
		return dst, err
	}
	return grown, nil
}

const bodyBufferBytes = 1 << 20

// bodyWriter appends one batch's bodies to one file.
type bodyWriter struct {
	files  *bodyFiles
	id     fileID
	file   vfs.File
	start  int64
	offset int64 // of buffer in the file
	buffer []byte
	keys   []byte // the directory entry
}

// newWriter starts on a new block, so that it never rewrites one that is synced.
func (b *bodyFiles) newWriter(id fileID, size int64) (*bodyWriter, error) {
	if err := disk.MakeDir(b.fs, b.dir); err != nil {
		return nil, err
	}
	f, err := disk.OpenForUpdate(b.fs, b.path(id))
	if err != nil {
		return nil, err
	}
	start := disk.RoundUp(size)
	return &bodyWriter{files: b, id: id, file: f, start: start, offset: start}, nil
}

func (w *bodyWriter) end() int64 { return w.offset + int64(len(w.buffer)) }

func (w *bodyWriter) add(key, body []byte) (pointer, error) {
	p := pointer{file: w.id, offset: w.end(), length: int64(len(body)), sum: xxh3.Hash(body)}
	w.keys = record.AppendBytes(w.keys, key)
	if w.buffer = append(w.buffer, body...); len(w.buffer) < bodyBufferBytes {
		return p, nil
	}
	if err := w.flush(); err != nil {
		return p, err
	}
	// Writing back as we go keeps the final sync from holding up the log's.
	_, err := w.file.SyncTo(w.offset)
	return p, err
}

func (w *bodyWriter) flush() error {
	_, err := w.file.WriteAt(w.buffer, w.offset)
	w.offset, w.buffer = w.end(), w.buffer[:0]
	return err
}

func (w *bodyWriter) sync() error {
	if err := w.flush(); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil || w.start > 0 {
		return err
	}
	return disk.SyncDir(w.files.fs, w.files.dir)
}
