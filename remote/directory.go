package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	stagingDir = ".staging"
	// A staged file this old belongs to a process that died.
	abandonedAfter = time.Hour
)

// NewDirectory returns a store that keeps each object as a file under root.
// Nothing is created before the first Put. The file system must have hard
// links and flock, which is how several processes share the store.
func NewDirectory(root string) (Store, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	return &directoryStore{root}, nil
}

type directoryStore struct{ root string }

func (d *directoryStore) String() string { return (&url.URL{Scheme: "file", Path: d.root}).String() }
func (d *directoryStore) Close() error   { return nil }

func (d *directoryStore) path(key string) string {
	return filepath.Join(d.root, filepath.FromSlash(key))
}

// fileVersion differs between a file and its replacement: the two exist at
// once, so their inodes differ, and the time tells a reused inode apart.
func fileVersion(info fs.FileInfo) Version {
	return Version(fmt.Sprintf("%x-%x-%x", info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano(), info.Size()))
}

func classifyFileError(err error) error {
	for _, final := range []error{fs.ErrPermission, syscall.ENOTDIR, syscall.EISDIR, syscall.EROFS, errors.ErrUnsupported} {
		if errors.Is(err, final) {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		}
	}
	return err
}

func (d *directoryStore) Get(ctx context.Context, key string, part Range) (Object, error) {
	if err := errors.Join(ctx.Err(), checkKey(key)); err != nil {
		return Object{}, err
	}
	file, err := os.Open(d.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return Object{}, ErrNotFound
	}
	if err != nil {
		return Object{}, classifyFileError(err)
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return Object{}, err
	}
	start, end := part.within(info.Size())
	body := struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, start, end-start), file}
	return Object{Body: body, Length: end - start, Version: fileVersion(info)}, nil
}

func (d *directoryStore) Put(ctx context.Context, key string, data []byte, condition Condition) error {
	if err := errors.Join(ctx.Err(), checkKey(key)); err != nil {
		return err
	}
	staged, err := d.stage(data)
	if err != nil {
		return classifyFileError(err)
	}
	defer os.Remove(staged)
	target := d.path(key)
	if err := makeDirs(filepath.Dir(target)); err != nil {
		return classifyFileError(err)
	}
	if condition.Absent {
		if err = os.Link(staged, target); errors.Is(err, fs.ErrExist) {
			err = ErrPrecondition
		}
	} else {
		err = d.replace(staged, target, condition.Matches)
	}
	// Also after a failed condition: the file in the way may be the caller's
	// own, from an attempt that failed just before this sync.
	if err == nil || errors.Is(err, ErrPrecondition) {
		if err := syncDir(filepath.Dir(target)); err != nil {
			return classifyFileError(err)
		}
	}
	return classifyFileError(err)
}

// stage writes data to a new, synced file that no key names.
func (d *directoryStore) stage(data []byte) (string, error) {
	if err := makeDirs(d.path(stagingDir)); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(d.path(stagingDir), "")
	if err != nil {
		return "", err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		os.Remove(file.Name())
	}
	return file.Name(), err
}

func (d *directoryStore) replace(staged, target string, matches Version) error {
	lock, err := os.Open(d.path(stagingDir))
	if err != nil {
		return err
	}
	defer lock.Close()
	// Waiting here would outlast the caller's deadline; a busy lock is retried like any passing fault.
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if matches != "" {
		info, err := os.Stat(target)
		if errors.Is(err, fs.ErrNotExist) || err == nil && fileVersion(info) != matches {
			return ErrPrecondition
		}
		if err != nil {
			return err
		}
		// File times are coarse, and must still rise from one version to the next.
		if next := info.ModTime().Add(time.Second); next.After(time.Now()) {
			if err := os.Chtimes(staged, next, next); err != nil {
				return err
			}
		}
	}
	return os.Rename(staged, target)
}

// makeDirs is os.MkdirAll with each new entry synced.
func makeDirs(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := makeDirs(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (d *directoryStore) List(ctx context.Context, prefix, after string, limit int) ([]Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	walk := listing{store: d, prefix: prefix, after: after, limit: limit}
	err := walk.visit("")
	return walk.entries, classifyFileError(err)
}

// listing walks the tree in key order, and enters only directories that can
// hold a wanted key.
type listing struct {
	store         *directoryStore
	prefix, after string
	limit         int
	entries       []Entry
}

func (l *listing) visit(dir string) error {
	children, err := os.ReadDir(l.store.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	keyOf := func(child fs.DirEntry) string {
		if child.IsDir() {
			return dir + child.Name() + "/"
		}
		return dir + child.Name()
	}
	slices.SortFunc(children, func(a, b fs.DirEntry) int { return strings.Compare(keyOf(a), keyOf(b)) })
	for _, child := range children {
		if len(l.entries) == l.limit {
			break
		}
		key := keyOf(child)
		wanted := strings.HasPrefix(key, l.prefix)
		switch {
		case child.Name()[0] == '.':
		case child.IsDir():
			if (wanted || strings.HasPrefix(l.prefix, key)) && (key > l.after || strings.HasPrefix(l.after, key)) {
				err = l.visit(key)
			}
		case wanted && key > l.after:
			var info fs.FileInfo
			if info, err = child.Info(); err == nil {
				l.entries = append(l.entries, Entry{key, info.Size()})
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (d *directoryStore) Delete(ctx context.Context, keys []string) error {
	parents := map[string]bool{}
	for _, key := range keys {
		if err := errors.Join(ctx.Err(), checkKey(key)); err != nil {
			return err
		}
		if err := os.Remove(d.path(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return classifyFileError(err)
		}
		parents[path.Dir(key)] = true
	}
	// Nested directories go once they are empty. A Put that loses its directory to this is retried.
	for dir := range parents {
		for strings.Contains(dir, "/") && os.Remove(d.path(dir)) == nil {
			dir = path.Dir(dir)
		}
	}
	d.removeAbandoned()
	return nil
}

// removeAbandoned does what it can: a file that stays is tried again next time.
func (d *directoryStore) removeAbandoned() {
	staged, _ := os.ReadDir(d.path(stagingDir))
	for _, file := range staged {
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			os.Remove(filepath.Join(d.path(stagingDir), file.Name()))
		}
	}
}
