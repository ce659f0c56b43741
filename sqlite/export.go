package sqlite

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/graftbox/graftbox/volume"
)

// Progress is told how many of a database's bytes have been copied. It may be nil.
type Progress func(done, total int64)

func (p Progress) report(done, total int64) {
	if p != nil {
		p(done, total)
	}
}

// pieceBytes is how much an import commits at once, and how often progress is reported.
const pieceBytes = 4 << 20

// Export writes the database, as of the last acknowledged commit, to a new
// SQLite file. It blocks no writer, and works on a read-only volume. The file
// appears whole and synced, or not at all; one that exists is never replaced.
func Export(ctx context.Context, vol *volume.Volume, path string, progress Progress) error {
	// SQLite would replay a journal that an earlier file of this name left behind.
	for _, taken := range []string{path, path + "-wal", path + "-journal"} {
		if _, err := os.Lstat(taken); err == nil {
			return fmt.Errorf("%s: %w: export to a new name", taken, fs.ErrExist)
		}
	}
	m := &image{vol: vol, ctx: ctx}
	if err := m.open(); err != nil {
		return err
	}
	defer m.close()
	if m.header.size == 0 {
		return ErrNoDatabase
	}
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := errors.Join(m.copyTo(ctx, temp, progress), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	// Unlike a rename, a link fails if the name has been taken in the meantime.
	if err := os.Link(temp.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// copyTo writes the file by one scan, which a lazily restored volume answers with few requests.
func (m *image) copyTo(ctx context.Context, to io.Writer, progress Progress) error {
	out, size := bufio.NewWriterSize(to, 1<<20), m.header.size
	block := int64(0)
	for page, err := range m.snapshot.Scan(blockPage(0), blockPage(blocksIn(size)-1)) {
		if err != nil {
			return err
		}
		data := page.Data
		if len(data) == 0 {
			data = make([]byte, blockBytes)
		}
		if page.Idx != blockPage(block) || len(data) != blockBytes {
			return badBlock(block)
		}
		if block == 0 {
			copy(data, m.header.prefix[:])
		}
		done := block * blockBytes
		if done%pieceBytes == 0 {
			if progress.report(done, size); ctx.Err() != nil {
				return ctx.Err()
			}
		}
		if _, err := out.Write(data[:min(blockBytes, size-done)]); err != nil {
			return err
		}
		block++
	}
	if block < blocksIn(size) {
		return badBlock(block)
	}
	progress.report(size, size)
	return out.Flush()
}
