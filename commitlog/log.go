package commitlog

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

var (
	// ErrCorrupt is matched by every report of damage.
	ErrCorrupt = record.ErrCorrupt
	// ErrTrimmed reports a commit that the log no longer holds.
	ErrTrimmed = errors.New("the log no longer holds that commit")

	errNotWritable = errors.New("the log is closed or read-only")
)

// Options says where a log lives. Every field but ReadOnly is required.
type Options struct {
	FS  disk.FS
	Dir string
	// SegmentBytes is the size that segments grow to, each new one doubling the last.
	SegmentBytes int64
	ReadOnly     bool
	Logger       *slog.Logger
}

// Log is an open commit log.
type Log struct {
	opts Options

	// Only the appender uses these.
	file   disk.BlockFile
	failed error

	// mu guards these against readers; the appender holds it only to change them.
	mu    sync.Mutex
	live  []*segment // oldest first; the last is being written
	spare []*segment // trimmed, and ready to be recycled
	at    position   // the durable end
}

// Create makes an empty log, in an empty directory, that starts with commit first.
func Create(opts Options, first record.LSN) (*Log, error) {
	if err := disk.MakeDir(opts.FS, opts.Dir); err != nil {
		return nil, err
	}
	l := &Log{opts: opts}
	seg := &segment{name: l.fileName(1), size: min(minSegmentBytes, l.fullSegmentBytes()), seq: 1, first: first}
	file, err := seg.activate(opts.FS, true)
	if err != nil {
		return nil, err
	}
	l.file, l.live, l.at = file, []*segment{seg}, seg.start()
	return l, nil
}

func (l *Log) fileName(seq uint64) string {
	return l.opts.FS.PathJoin(l.opts.Dir, fmt.Sprintf("%08d%s", seq, segmentSuffix))
}

func (l *Log) fullSegmentBytes() int64 {
	return max(disk.RoundUp(l.opts.SegmentBytes), 2*segmentOverhead)
}

func (l *Log) tail() *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.live[len(l.live)-1]
}

// Append writes one frame, which ends with commit last, and returns once it is
// durable. The payload starts at frame[HeaderBytes]; Append writes before it,
// and into the spare capacity after it.
func (l *Log) Append(frame []byte, last record.LSN) error {
	if l.file == nil {
		return errNotWritable
	}
	if l.failed == nil {
		l.failed = l.append(frame, last)
	}
	return l.failed
}

func (l *Log) append(frame []byte, last record.LSN) (err error) {
	seg, size := l.tail(), disk.RoundUp(int64(len(frame)))
	if l.at.offset+size+disk.BlockBytes > seg.size {
		if seg, err = l.rotate(seg, size); err != nil {
			return err
		}
	}
	blocks, header := sealFrame(frame, kindCommits, last, seg.salt, l.at)
	if _, err := l.file.WriteAt(blocks, l.at.offset); err != nil {
		return err
	}
	l.mu.Lock()
	l.at = l.at.after(header)
	l.mu.Unlock()
	return nil
}

// rotate moves on to a segment with room for a frame of the given size.
func (l *Log) rotate(old *segment, frameBytes int64) (*segment, error) {
	pointer, header := sealFrame(make([]byte, HeaderBytes), kindNext, l.at.last, old.salt, l.at)
	next := &segment{seq: old.seq + 1, first: l.at.last + 1, prevSum: header.sum}
	fresh := l.chooseFile(next, frameBytes+segmentOverhead)
	file, err := next.activate(l.opts.FS, fresh)
	if err != nil {
		return nil, err
	}
	oldFile := l.file
	l.file = file
	_, err = oldFile.WriteAt(pointer, l.at.offset)
	if err := errors.Join(err, oldFile.Close()); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.live, l.at = append(l.live, next), next.start()
	return next, nil
}

// chooseFile gives next the oldest spare file that is large enough, or else
// names a fresh one.
func (l *Log) chooseFile(next *segment, minBytes int64) (fresh bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.spare, func(s *segment) bool { return s.size >= minBytes }); i >= 0 {
		next.name, next.size = l.spare[i].name, l.spare[i].size
		l.spare = slices.Delete(l.spare, i, i+1)
		return false
	}
	doubled := min(max(totalBytes(l.live), 4*minBytes), l.fullSegmentBytes())
	next.name, next.size = l.fileName(next.seq), max(doubled, minBytes)
	return true
}

func totalBytes(segments []*segment) (n int64) {
	for _, seg := range segments {
		n += seg.size
	}
	return n
}

// Trim gives up the segments that hold only commits below lsn. It keeps up to
// spareBytes of files for recycling, and deletes the rest.
func (l *Log) Trim(lsn record.LSN, spareBytes int64) error {
	l.mu.Lock()
	for len(l.live) > 1 && l.live[1].first <= lsn {
		l.spare, l.live = append(l.spare, l.live[0]), l.live[1:]
	}
	var surplus []*segment
	for len(l.spare) > 0 && totalBytes(l.spare) > spareBytes {
		surplus, l.spare = append(surplus, l.spare[0]), l.spare[1:]
	}
	l.mu.Unlock()

	for _, seg := range surplus {
		if err := l.opts.FS.Remove(seg.name); err != nil {
			return err
		}
	}
	return nil
}

// Extent describes what a log holds.
type Extent struct {
	// First and Last are the oldest and newest commits; First is Last+1 in an empty log.
	First, Last record.LSN
	// LiveBytes and SpareBytes are the sizes of the files in use and of those kept for recycling.
	LiveBytes, SpareBytes int64
}

// Extent returns what the log holds now.
func (l *Log) Extent() Extent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Extent{First: l.live[0].first, Last: l.at.last, LiveBytes: totalBytes(l.live), SpareBytes: totalBytes(l.spare)}
}

// BytesAfter returns the size of the sealed segments that hold commits above lsn.
func (l *Log) BytesAfter(lsn record.LSN) (n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := len(l.live) - 1; i > 0 && l.live[i].first-1 > lsn; i-- {
		n += l.live[i-1].size
	}
	return n
}

// Close marks the log as cleanly closed, so that damage to its last frame can
// be told from a torn write.
func (l *Log) Close() (err error) {
	if l.file == nil {
		return nil
	}
	if l.failed == nil {
		marker, _ := sealFrame(make([]byte, HeaderBytes), kindClosed, l.at.last, l.tail().salt, l.at)
		_, err = l.file.WriteAt(marker, l.at.offset)
	}
	err = errors.Join(err, l.file.Close())
	l.file = nil
	return err
}
