package volume

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/internal/knobs"
)

// fingerprint maps each file under dir to a hash of its contents.
func fingerprint(t *testing.T, dir string) map[string][32]byte {
	files := map[string][32]byte{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = sha256.Sum256(data)
		return err
	}))
	return files
}

func TestOpenRefusesWhatIsNotItsToOpenAndChangesNothing(t *testing.T) {
	root := t.TempDir()
	v := mustOpen(t, Options{Dir: filepath.Join(root, "open"), Group: "USR0KHTOWnGLuC"})
	require.Equal(t, "USR0KHTOWnGLuC", v.Group().String())
	require.NoError(t, mustOpen(t, Options{Dir: filepath.Join(root, "closed")}).Close())
	require.NoError(t, os.Symlink("open", filepath.Join(root, "link")))
	require.NoError(t, os.Mkdir(filepath.Join(root, "photos"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(root, "photos", "cat.jpg"), nil, 0o600))
	before := fingerprint(t, filepath.Join(root, "closed"))
	for cause, opts := range map[string]Options{
		"not a branded id":    {Dir: "new", Group: "orders"},
		"already open":        {Dir: "open"},
		"in use":              {Dir: "link", ReadOnly: true},
		`it holds "cat.jpg"`:  {Dir: "photos"},
		"is a file":           {Dir: "photos/cat.jpg"},
		"no volume found":     {Dir: "new", MustExist: true},
		"check the location":  {Dir: "new", ReadOnly: true},
		"not USR0KHTOWnGLuC:": {Dir: "closed", Group: "USR0KHTOWnGLuC"},
	} {
		opts.Dir = filepath.Join(root, opts.Dir)
		_, err := Open(background, opts)
		require.ErrorContains(t, err, cause)
	}
	require.NoDirExists(t, filepath.Join(root, "new"))
	require.Len(t, fingerprint(t, filepath.Join(root, "photos")), 1)
	require.Equal(t, before, fingerprint(t, filepath.Join(root, "closed")))
}

func TestUseAfterCloseIsAnError(t *testing.T) {
	v := newVolume(t)
	put(t, v, 1, strings.Repeat("x", 5000))
	enqueue(t, v, Intent{Queue: "q"})
	v = reopen(t, v)
	snapshot, err := v.Snapshot(background)
	require.NoError(t, err)
	tx, err := v.Begin(background)
	require.NoError(t, errors.Join(err, tx.Write(1, nil), v.Close(), v.Close()))

	second := func(_ any, err error) error { return err }
	errs := []error{
		second(snapshot.Read(1)), second(tx.Submit()), second(v.Commit(background, Change{Intents: []Intent{{Queue: "q"}}})),
		second(v.Update(background, nil)), v.View(background, nil), second(v.Settle(background, nil)),
		second(v.Verify(background, nil)), v.Hydrate(background), v.SetPaused(background, "q", true), v.Err(), v.Health(),
	}
	for _, err := range snapshot.Scan(0, 9) {
		errs = append(errs, err)
	}
	for _, err := range v.Subscribe(background, 0) {
		errs = append(errs, err)
	}
	for _, err := range v.Publishable(background, "q", 0) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 14)
	for i, err := range errs {
		require.ErrorIs(t, err, ErrClosed, i)
	}
	<-v.Done()
}

func TestFilesAreOwnerOnlyAndASmallVolumeIsSmall(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	v := mustOpen(t, Options{Dir: dir})
	put(t, v, 1, strings.Repeat("x", 5000))
	require.NoError(t, v.Close())
	var total int64
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		require.Zero(t, info.Mode().Perm()&0o077, path)
		total += info.Size()
		return err
	}))
	require.Less(t, total, int64(128<<10))
}

// goldenWork leaves something of every kind, both in the checkpoint and only in the log.
func goldenWork(t *testing.T, v *Volume) {
	for round, text := range []string{"checkpointed", "logged"} {
		_, err := v.Update(background, func(tx *Tx) error {
			_, ready := tx.Enqueue(Intent{Queue: "email", Key: text, Name: "n", Version: branded.MustParse("USR0KHTOWnGLuC"), Payload: []byte(text), Headers: map[string]string{"h": text}})
			_, scheduled := tx.Enqueue(Intent{Queue: "email", Payload: []byte(text), NotBefore: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)})
			return errors.Join(ready, scheduled, tx.SetMark(text, []byte(text), 0),
				tx.Write(PageIdx(round), []byte(text)), tx.Write(PageIdx(10+round), bytes.Repeat([]byte(text), 100)))
		})
		require.NoError(t, err)
		r := enqueue(t, v, Intent{Queue: "email", Payload: []byte(text)})
		_, err = v.Settle(background, []Settlement{{Queue: "email", LSN: r.FirstIntent, JobID: r.JobID(0), Outcome: Park, Reason: text, Attempts: 3}})
		require.NoError(t, err)
		if round == 0 {
			require.NoError(t, v.checkpoint(background))
		}
	}
}

func goldenOptions(dir string) Options {
	return Options{Dir: dir, Knobs: &knobs.Knobs{Now: func() time.Time { return time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC) }}}
}

const (
	goldenVolume = "volume/v1"
	goldenAside  = "set-aside/v1.commits"
)

func TestTheGoldenVolumeOpensWhole(t *testing.T) {
	if golden.Wanted(goldenVolume) {
		v := mustOpen(t, goldenOptions(t.TempDir()))
		goldenWork(t, v)
		require.NoError(t, os.CopyFS(golden.Path(goldenVolume), os.DirFS(v.cfg.Dir)))
	}
	opts := goldenOptions(golden.CopyDir(t, goldenVolume))
	for _, opts.ReadOnly = range []bool{true, false, true} {
		before := fingerprint(t, opts.Dir)
		v := mustOpen(t, opts)
		require.Equal(t, map[PageIdx]string{0: "checkpointed", 1: "logged", 10: strings.Repeat("checkpointed", 100), 11: strings.Repeat("logged", 100)}, allPages(t, v))
		for i, text := range []string{"checkpointed", "logged"} {
			ready, dead := entries(t, v, "email", Ready)[i], entries(t, v, "email", Dead)[i]
			require.Equal(t, []string{text, text, text, text}, []string{ready.Key, ready.Headers["h"], dead.Reason, string(entries(t, v, "email", Scheduled)[i].Payload)})
			require.NoError(t, v.View(background, func(s *Snapshot) error {
				value, _, err := s.Mark(text)
				require.Equal(t, text, string(value))
				return err
			}))
			_, err := v.Commit(background, Change{Intents: []Intent{{Queue: "email", Key: text}}})
			require.ErrorIs(t, err, map[bool]error{true: ErrReadOnly, false: ErrDuplicateJob}[opts.ReadOnly])
		}
		_, err := v.Verify(background, nil)
		require.NoError(t, errors.Join(err, v.Close()))
		if opts.ReadOnly {
			require.Equal(t, before, fingerprint(t, opts.Dir), "reading changes nothing")
		}
	}
}

func TestCommitsThatAreSetAsideCanBeRead(t *testing.T) {
	v := mustOpen(t, goldenOptions(golden.CopyDir(t, goldenVolume)))
	path, err := (&Link{v}).SetAside(background, 4)
	require.NoError(t, err)
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	golden.Equal(t, goldenAside, saved)
	commits := collect(t, ReadSetAside(golden.Path(goldenAside)))
	require.Len(t, commits, 3)
	require.Equal(t, "logged", string(commits[0].Pages[1]))
	require.Equal(t, 1, commits[2].Settlements)
	require.ErrorIs(t, readAside(bytes.NewReader(saved[:len(saved)-16]), func(Commit, error) bool { return true }), ErrCorrupt)
}

func TestAFutureFormatIsRefusedUntouched(t *testing.T) {
	dir := golden.CopyDir(t, goldenVolume)
	path := filepath.Join(dir, identityName)
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	b[len(identityMagic)]++
	binary.LittleEndian.PutUint64(b[len(b)-8:], xxh3.Hash(b[:len(b)-8]))
	require.NoError(t, os.WriteFile(path, b, 0o600))
	before := fingerprint(t, dir)
	_, err = Open(background, Options{Dir: dir})
	require.ErrorContains(t, err, "upgrade graftbox")
	require.Equal(t, before, fingerprint(t, dir))
}

// readEverything returns all that a directory shows, or the first error.
func readEverything(dir string) (string, error) {
	opts := goldenOptions(dir)
	opts.ReadOnly = true
	v, err := Open(background, opts)
	if err != nil {
		return "", err
	}
	defer v.Close()
	if _, err := v.Verify(background, nil); err != nil {
		return "", err
	}
	var shown []byte
	for piece, err := range v.pieces(background, v.store.Newest()) {
		if err != nil {
			return "", err
		}
		shown = piece.Append(shown)
	}
	return string(v.head.Append(shown)), nil
}

func TestDamageToAnyFileIsReportedOrHarmless(t *testing.T) {
	dir := golden.CopyDir(t, goldenVolume)
	require.NoError(t, mustOpen(t, goldenOptions(dir)).Close())
	want, err := readEverything(dir)
	require.NoError(t, err)
	reported := 0
	check := func(path string, offset int) {
		got, err := readEverything(dir)
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt, "%s at %d", path, offset)
			reported++
		} else {
			require.Equal(t, want, got, "%s at %d", path, offset)
		}
	}
	for path := range fingerprint(t, dir) {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		step := max(len(data)/scaled(40, 8), 1)
		if strings.HasSuffix(path, ".log") {
			step = 4096
		}
		for offset := 20 % step; offset < len(data); offset += step {
			data[offset] ^= 1
			require.NoError(t, os.WriteFile(path, data, 0o600))
			check(path, offset)
			data[offset] ^= 1
		}
		require.NoError(t, os.Remove(path))
		check(path, -1)
		require.NoError(t, os.WriteFile(path, data, 0o600))
	}
	require.Greater(t, reported, scaled(100, 20))
}

func FuzzDecodeVolumeFiles(f *testing.F) {
	for _, name := range []string{goldenVolume + "/" + identityName, goldenAside} {
		if b, err := os.ReadFile(golden.Path(name)); err == nil {
			f.Add(b)
			f.Add(b[:len(b)-8])
		}
	}
	held, run := appendHeld(&Intent{Name: "n"}, 3, "why")
	run[7] = 1 // an LSN in the reserved range
	f.Add(held)
	f.Fuzz(func(t *testing.T, b []byte) {
		if id, err := decodeIdentity(binary.LittleEndian.AppendUint64(bytes.Clone(b), xxh3.Hash(b))); err == nil {
			again, err := decodeIdentity(id.encode())
			require.NoError(t, err)
			require.Equal(t, id, again)
		}
		if entry, err := decodeHeld(deadKey("q", OutboxBase), b); err == nil {
			require.GreaterOrEqual(t, entry.LSN, LSN(OutboxBase))
		}
		_ = readAside(bytes.NewReader(b), func(c Commit, _ error) bool {
			require.LessOrEqual(t, c.First, c.LSN)
			return true
		})
	})
}

func TestAVolumeStaysWhereItWasOpenedWhenTheProcessChangesDirectory(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	v := mustOpen(t, Options{Dir: "data"})
	t.Chdir(t.TempDir())
	page := strings.Repeat("x", 200_000) // needs a new segment, and a body file
	put(t, v, 1, page)
	require.NoError(t, v.Close())
	require.Equal(t, map[PageIdx]string{1: page}, allPages(t, mustOpen(t, Options{Dir: filepath.Join(home, "data")})))
}

func TestMisuseOfACacheIsHarmless(t *testing.T) {
	opts := Options{Dir: t.TempDir(), Cache: NewCache(1 << 20)}
	v := mustOpen(t, opts)
	put(t, v, 1, "x")
	opts.Cache.Close()
	opts.Cache.Close()
	require.NoError(t, v.checkpoint(background))
	require.Equal(t, map[PageIdx]string{1: "x"}, allPages(t, v))
	require.NoError(t, v.Close())

	for _, opts.Cache = range []*Cache{opts.Cache, {}} {
		_, err := Open(background, opts)
		require.ErrorContains(t, err, "NewCache")
		require.NotErrorIs(t, err, ErrCorrupt)
		opts.Cache.Close()
	}
}
