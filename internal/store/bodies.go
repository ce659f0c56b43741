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

// bodyWriter appends one batch's bodies to one file, in whole blocks.
type bodyWriter struct {
	files  *bodyFiles
	id     fileID
	file   disk.BlockFile
	cached vfs.File // the same file, if its writes stay in the page cache and need a sync
	start  int64
	offset int64 // of buffer in the file
	buffer []byte
	keys   []byte // the directory entry
}

// newWriter starts on a new block, so that it never rewrites one that is synced.
func (b *bodyFiles) newWriter(id fileID, size int64, cold bool) (*bodyWriter, error) {
	err := disk.MakeDir(b.fs, b.dir)
	if err != nil {
		return nil, err
	}
	w := &bodyWriter{files: b, id: id, start: disk.RoundUp(size), offset: disk.RoundUp(size)}
	if cold {
		w.file, err = disk.OpenBlocks(b.fs, b.path(id), true)
	} else {
		w.cached, err = disk.OpenForUpdate(b.fs, b.path(id))
		w.file = w.cached
	}
	if err != nil {
		return nil, err
	}
	w.buffer = disk.Blocks(bodyBufferBytes)[:0:bodyBufferBytes]
	return w, nil
}

func (w *bodyWriter) end() int64 { return w.offset + int64(len(w.buffer)) }

func (w *bodyWriter) add(key, body []byte) (pointer, error) {
	p := pointer{file: w.id, offset: w.end(), length: int64(len(body)), sum: xxh3.Hash(body)}
	w.keys = record.AppendBytes(w.keys, key)
	for len(body) > 0 {
		n := min(len(body), cap(w.buffer)-len(w.buffer))
		if w.buffer, body = append(w.buffer, body[:n]...), body[n:]; len(w.buffer) == cap(w.buffer) {
			if err := w.flush(); err != nil {
				return p, err
			}
		}
	}
	return p, nil
}

func (w *bodyWriter) flush() error {
	blocks := w.buffer[:disk.RoundUp(len(w.buffer))]
	clear(blocks[len(w.buffer):])
	_, err := w.file.WriteAt(blocks, w.offset)
	w.offset, w.buffer = w.end(), w.buffer[:0]
	if err == nil && w.cached != nil {
		// Writing back as we go keeps the final sync from holding up the log's.
		_, err = w.cached.SyncTo(w.offset)
	}
	return err
}

func (w *bodyWriter) sync() error {
	err := w.flush()
	if err == nil && w.cached != nil {
		err = w.cached.Sync()
	}
	if err != nil || w.start > 0 {
		return err
	}
	return disk.SyncDir(w.files.fs, w.files.dir)
}
