package volume

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

// SetAsidePattern matches, in a volume's directory, the files of commits that
// were set aside when it diverged from its remote.
const SetAsidePattern = "diverged-*.commits"

// A set-aside file is this header, then records (length, checksum, delta), then one with no delta.
const asideHeader = "GBOXASIDE 1\n"

// SetAside saves the directory's commits above after in a file beside the
// volume, and returns its path. If the log no longer has them all, it saves
// the whole volume. Nothing ever deletes the file.
func (l *Link) SetAside(ctx context.Context, after LSN) (path string, err error) {
	v := l.v
	head := v.synced.head()
	// The name follows from the contents, so a second attempt replaces the first.
	path = v.cfg.FS.PathJoin(v.cfg.path, fmt.Sprintf("diverged-%d-%d-%.8s.commits", after+1, head.LSN, v.Lineage().Owner(head.LSN).Nonce))
	save := func(deltas iter.Seq2[*record.Delta, error]) error {
		return disk.Replace(v.cfg.FS, path, func(w io.Writer) error { return writeAside(w, deltas) })
	}
	if v.log.Extent().First <= after+1 {
		return path, save(v.newCommitReader(after + 1).all)
	}
	return path, l.Export(ctx, func(image Image) error { return save(image.Pieces) })
}

func writeAside(w io.Writer, deltas iter.Seq2[*record.Delta, error]) error {
	if _, err := io.WriteString(w, asideHeader); err != nil {
		return err
	}
	write := func(body []byte) error {
		le := binary.LittleEndian
		_, err := w.Write(append(le.AppendUint64(le.AppendUint64(nil, uint64(len(body))), xxh3.Hash(body)), body...))
		return err
	}
	for d, err := range deltas {
		if err == nil {
			err = write(d.Append(nil))
		}
		if err != nil {
			return err
		}
	}
	return write(nil)
}

// ReadSetAside yields the commits in a file that matches [SetAsidePattern]. It ends after an error.
func ReadSetAside(path string) iter.Seq2[Commit, error] {
	return func(yield func(Commit, error) bool) {
		f, err := os.Open(path)
		if err == nil {
			defer f.Close()
			err = readAside(bufio.NewReader(f), yield)
		}
		if err != nil {
			yield(Commit{}, fmt.Errorf("reading the commits set aside in %s: %w", path, err))
		}
	}
}

func readAside(r io.Reader, yield func(Commit, error) bool) error {
	// take grows with what is really there, whatever a length claims.
	take := func(n uint64) ([]byte, error) {
		b, err := io.ReadAll(io.LimitReader(r, int64(n)))
		if err == nil && uint64(len(b)) < n {
			err = record.Corruptf("the file is cut short")
		}
		return b, err
	}
	if header, err := take(uint64(len(asideHeader))); err != nil || !bytes.Equal(header, []byte(asideHeader)) {
		return fmt.Errorf("it does not start with %q: it is another kind of file, or needs a newer graftbox", asideHeader)
	}
	for {
		prefix, err := take(16)
		if err != nil {
			return err
		}
		body, err := take(binary.LittleEndian.Uint64(prefix))
		if err == nil && xxh3.Hash(body) != binary.LittleEndian.Uint64(prefix[8:]) {
			err = record.Corruptf("a commit fails its checksum")
		}
		if err != nil || len(body) == 0 {
			return err
		}
		d, _, err := record.DecodeDelta(body)
		if err != nil {
			return err
		}
		commits, err := commitsOf(d)
		if err != nil {
			return err
		}
		for _, commit := range commits {
			if !yield(commit, nil) {
				return nil
			}
		}
	}
}
