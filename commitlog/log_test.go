package commitlog

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/internal/record"
)

func options(fs disk.FS, dir string) Options {
	return Options{FS: fs, Dir: dir, SegmentBytes: 32 << 10, Logger: slog.New(slog.DiscardHandler)}
}

// payload is commit lsn's, from a few bytes up to more than a segment.
func payload(lsn record.LSN) []byte {
	return bytes.Repeat([]byte{byte(lsn)}, []int{9, 4056, 4057, 100, 9000, 50, 700, 20, 40_000}[lsn%9])
}

func appendCommit(l *Log, lsn record.LSN) error {
	return l.Append(append(make([]byte, HeaderBytes), payload(lsn)...), lsn)
}

func filled(t *testing.T, opts Options, commits record.LSN) *Log {
	l, err := Create(opts, 1)
	require.NoError(t, err)
	for lsn := range commits {
		require.NoError(t, appendCommit(l, lsn+1))
	}
	return l
}

// replayed opens a log, checks each payload, and returns the head.
func replayed(opts Options, checkpoint record.LSN) (*Log, record.LSN, error) {
	head := checkpoint
	l, err := Open(opts, checkpoint, func(got []byte) error {
		if head++; !bytes.Equal(got, payload(head)) {
			return errors.New("wrong payload")
		}
		return nil
	})
	return l, head, err
}

func edit(t *testing.T, name string, change func([]byte) []byte) (undo func()) {
	before, err := os.ReadFile(name)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(name, change(slices.Clone(before)), 0o600))
	return func() { require.NoError(t, os.WriteFile(name, before, 0o600)) }
}

func TestPowerLossAtEveryStepKeepsEveryAppendThatReturned(t *testing.T) {
	rng, mem := rand.New(rand.NewPCG(5, 6)), vfs.NewCrashableMem()
	var durable, checkpoint record.LSN
	var l *Log
	cuts := 0
	fs := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		for _, kept := range []int{0, 50, 100} {
			if l == nil || op.Kind.ReadOrWrite() != errorfs.OpIsWrite {
				break
			}
			cuts++
			opts := options(mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: rng}), "/log")
			after, head, err := replayed(opts, checkpoint)
			require.NoError(t, err)
			require.Contains(t, []record.LSN{durable, durable + 1}, head)
			for range 3 {
				head++
				require.NoError(t, appendCommit(after, head))
			}
			_, again, err := replayed(opts, checkpoint)
			require.NoError(t, err)
			require.Equal(t, head, again)
		}
		return nil
	}))
	l = filled(t, options(fs, "/log"), 0)
	for durable < 60 {
		require.NoError(t, appendCommit(l, durable+1))
		if durable++; durable%7 == 0 {
			checkpoint = durable
			require.NoError(t, l.Trim(checkpoint, 96<<10))
		}
	}
	require.NoError(t, l.Close())
	require.Greater(t, cuts, 500)
}

func TestATornLastFrameIsDroppedWhicheverSectorIsLost(t *testing.T) {
	opts := options(disk.OS(), t.TempDir())
	l := filled(t, opts, 3)
	start := l.at.offset
	opts.ReadOnly = true
	require.NoError(t, appendCommit(l, 4))
	if l.tail().first == 4 {
		start = disk.BlockBytes
	}
	for sector := start; sector < start+int64(len(payload(4))); sector += 512 {
		undo := edit(t, l.tail().name, func(b []byte) []byte { clear(b[sector:][:512]); return b })
		_, head, err := replayed(opts, 0)
		require.NoError(t, err)
		require.EqualValues(t, 3, head)
		undo()
	}
	require.NoError(t, l.Close())
}

func TestAFlippedBitIsReportedOrHarmless(t *testing.T) {
	for _, clean := range []bool{true, false} {
		opts := options(disk.OS(), t.TempDir())
		l := filled(t, opts, 10)
		lastFrame := l.at.offset - disk.BlockBytes
		if clean {
			require.NoError(t, l.Close())
		}
		opts.ReadOnly = true
		reported := 0
		for _, seg := range l.live {
			for block := int64(0); block < seg.size; block += disk.BlockBytes {
				for _, offset := range []int64{0, 17, 33, 45} {
					undo := edit(t, seg.name, func(b []byte) []byte { b[block+offset] ^= 4; return b })
					_, head, err := replayed(opts, 0)
					switch {
					case err != nil:
						require.ErrorIs(t, err, ErrCorrupt)
						reported++
					case !clean && seg == l.tail() && block == lastFrame:
						require.EqualValues(t, 9, head, "after a crash, damage to the last frame looks like a tear")
					default:
						require.EqualValues(t, 10, head, "%s at %d", seg.name, block+offset)
					}
					undo()
				}
			}
		}
		require.Greater(t, reported, 80)
		require.NoError(t, l.Close())
	}
}

func TestAMissingOrShortSegmentIsCorrupt(t *testing.T) {
	opts := options(disk.OS(), t.TempDir())
	l := filled(t, opts, 20)
	defer l.Close()
	require.Greater(t, len(l.live), 3)
	for _, seg := range l.live {
		undo := edit(t, seg.name, func(b []byte) []byte { return b[:len(b)/2] })
		_, _, err := replayed(opts, 0)
		require.ErrorIs(t, err, ErrCorrupt)
		require.NoError(t, os.Remove(seg.name))
		_, _, err = replayed(opts, 0)
		require.ErrorIs(t, err, ErrCorrupt)
		undo()
	}
	_, _, err := replayed(opts, 21)
	require.ErrorIs(t, err, ErrCorrupt, "the checkpoint is ahead of the log")
}

func TestAClosingFrameWithCommitsBehindItIsCorrupt(t *testing.T) {
	opts := options(disk.OS(), t.TempDir())
	closed := filled(t, opts, 1)
	require.NoError(t, closed.Close())
	before, err := os.ReadFile(closed.tail().name)
	require.NoError(t, err)
	l, _, err := replayed(opts, 0)
	require.NoError(t, err)
	require.NoError(t, errors.Join(appendCommit(l, 2), appendCommit(l, 3), l.Close()))

	// The disk has lost the write that replaced the closing frame.
	edit(t, closed.tail().name, func(b []byte) []byte {
		copy(b[closed.at.offset:][:disk.BlockBytes], before[closed.at.offset:])
		return b
	})
	_, _, err = replayed(opts, 0)
	require.ErrorIs(t, err, ErrCorrupt)
}

func TestAPayloadCannotPassForAFrame(t *testing.T) {
	mem := vfs.NewMem()
	l := filled(t, options(mem, "/log"), 1)
	earlier, err := disk.ReadFile(mem, l.tail().name)
	require.NoError(t, err)
	// The segment's own first frame, salt and all, on a block boundary inside a torn one.
	start := l.at.offset
	require.NoError(t, l.Append(append(make([]byte, disk.BlockBytes), earlier[disk.BlockBytes:2*disk.BlockBytes]...), 2))
	_, err = l.file.WriteAt(make([]byte, disk.BlockBytes), start)
	require.NoError(t, err)
	_, head, err := replayed(options(mem, "/log"), 0)
	require.NoError(t, err)
	require.EqualValues(t, 1, head)
}

func TestSegmentsAreRecycledAndAReaderFollows(t *testing.T) {
	opts := options(disk.OS(), t.TempDir())
	l := filled(t, opts, 0)
	defer l.Close()
	follower, laggard := l.NewReader(1), l.NewReader(1)
	defer follower.Close()
	var files int
	for lsn := record.LSN(1); lsn <= 400; lsn++ {
		require.NoError(t, appendCommit(l, lsn))
		got, err := follower.Next()
		require.NoError(t, err)
		require.Equal(t, payload(lsn), got)
		got, err = follower.Next()
		require.NoError(t, err)
		require.Nil(t, got)
		require.NoError(t, l.Trim(lsn, 1<<20))
		names, err := filepath.Glob(opts.Dir + "/*")
		require.NoError(t, err)
		if lsn == 100 {
			files = len(names)
		} else if lsn > 100 {
			require.Len(t, names, files)
		}
	}
	_, err := laggard.Next()
	require.ErrorIs(t, err, ErrTrimmed)
}

func TestAFailedSyncEndsTheLogAndBootWritesTheLastFrameAgain(t *testing.T) {
	mem, failing := vfs.NewCrashableMem(), false
	l := filled(t, options(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing && op.Kind == errorfs.OpFileSyncData {
			return errorfs.ErrInjected
		}
		return nil
	})), "/log"), 2)
	failing = true
	require.ErrorIs(t, appendCommit(l, 3), errorfs.ErrInjected)
	failing = false
	require.ErrorIs(t, appendCommit(l, 3), errorfs.ErrInjected)
	require.NoError(t, l.Close())

	_, head, err := replayed(options(mem, "/log"), 0)
	require.NoError(t, err)
	require.EqualValues(t, 3, head, "the frame is in the cache")
	_, head, err = replayed(options(mem.CrashClone(vfs.CrashCloneCfg{}), "/log"), 0)
	require.NoError(t, err)
	require.EqualValues(t, 3, head, "and what boot has shown is durable")
}

func TestTheGoldenLogOpens(t *testing.T) {
	const name = "log/v1"
	if golden.Wanted(name) {
		require.NoError(t, filled(t, options(disk.OS(), golden.Path(name)), 7).Close())
	}
	l, head, err := replayed(options(disk.OS(), golden.CopyDir(t, name)), 0)
	require.NoError(t, err)
	require.EqualValues(t, 7, head)
	require.NoError(t, l.Close())
}

func FuzzOpen(f *testing.F) {
	stored, err := os.ReadFile(golden.Path("log/v1/00000001.log"))
	if err != nil {
		f.Skip(err)
	}
	f.Add(uint16(4096), []byte("\xff\xff\xff\xff"))
	f.Add(uint16(16), []byte{0, 0, 0, 0, 0, 0, 0, 64})
	second, err := os.ReadFile(golden.Path("log/v1/00000002.log"))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, offset uint16, damage []byte) {
		mem, first := vfs.NewMem(), slices.Clone(stored)
		copy(first[int(offset)%len(first):], damage)
		require.NoError(t, mem.MkdirAll("/log", 0o700))
		for name, data := range map[string][]byte{"/log/1.log": first, "/log/2.log": slices.Clone(second)} {
			file, err := mem.Create(name, vfs.WriteCategoryUnspecified)
			require.NoError(t, err)
			_, err = file.WriteAt(data, 0)
			require.NoError(t, errors.Join(err, file.Close()))
		}
		if _, head, err := replayed(options(mem, "/log"), 0); err == nil {
			require.EqualValues(t, 7, head)
		} else {
			require.ErrorIs(t, err, ErrCorrupt)
		}
	})
}
