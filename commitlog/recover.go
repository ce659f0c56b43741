package commitlog

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

// Open scans from the segment that holds the checkpoint to the log head, and
// passes replay the payload of each frame that ends above the checkpoint. A
// payload is valid only during the call. Open changes nothing until the whole
// scan has passed.
func Open(opts Options, checkpoint record.LSN, replay func(payload []byte) error) (*Log, error) {
	l := &Log{opts: opts}
	found, strays, err := l.list()
	if err != nil {
		return nil, err
	}
	start := startingSegment(found, checkpoint)
	if start < 0 {
		return nil, record.Corruptf("%s has no segment for commit %d", opts.Dir, checkpoint+1)
	}
	head := headScan{opts: opts, checkpoint: checkpoint, replay: replay}
	tail, err := head.run(found[start:])
	if err != nil {
		return nil, err
	}

	oldest := start
	for oldest > 0 && found[oldest-1].seq == found[oldest].seq-1 {
		oldest--
	}
	l.live, l.at = slices.Clone(found[oldest:start+tail+1]), head.end
	if opts.ReadOnly {
		return l, nil
	}
	for _, seg := range slices.Concat(found[:oldest], found[start+tail+1:]) {
		strays = append(strays, seg.name)
	}
	if err := l.resume(strays, head.lastFrame); err != nil {
		return nil, err
	}
	return l, nil
}

// list returns the directory's segments in order, and its files that have no header.
func (l *Log) list() (found []*segment, strays []string, err error) {
	fsys := l.opts.FS
	names, err := fsys.List(l.opts.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, record.Corruptf("the log %s is missing", l.opts.Dir)
	} else if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		if !strings.HasSuffix(name, segmentSuffix) {
			continue
		}
		path := fsys.PathJoin(l.opts.Dir, name)
		seg, err := readSegment(fsys, path)
		switch {
		case err != nil:
			return nil, nil, err
		case seg == nil:
			strays = append(strays, path)
		default:
			found = append(found, seg)
		}
	}
	slices.SortFunc(found, func(a, b *segment) int { return cmp.Compare(a.seq, b.seq) })
	return found, strays, nil
}

// startingSegment prefers the segment that holds the checkpoint's own commit to
// one that starts just after it, which nothing may point to yet.
func startingSegment(found []*segment, checkpoint record.LSN) int {
	for i, seg := range slices.Backward(found) {
		if seg.first <= checkpoint {
			return i
		}
	}
	return slices.IndexFunc(found, func(seg *segment) bool { return seg.seq == 1 && seg.first == checkpoint+1 })
}

// headScan finds the log head.
type headScan struct {
	opts       Options
	checkpoint record.LSN
	replay     func([]byte) error

	end       position
	lastFrame extent
}

// extent is where a frame lies.
type extent struct {
	name         string
	offset, size int64
}

// run follows the chain through segments, and returns the index of the last.
func (h *headScan) run(segments []*segment) (int, error) {
	for i, seg := range segments {
		goesOn, err := h.scanSegment(seg)
		if err != nil {
			return 0, err
		}
		rest := segments[i+1:]
		if !goesOn {
			return i, h.checkEnd(seg, rest)
		}
		if len(rest) == 0 || rest[0].seq != seg.seq+1 || rest[0].start() != (position{disk.BlockBytes, h.end.prevSum, h.end.last}) {
			break
		}
	}
	return 0, record.Corruptf("%s lacks the segment that follows commit %d", h.opts.Dir, h.end.last)
}

// scanSegment replays one segment, and reports whether it points to another.
func (h *headScan) scanSegment(seg *segment) (goesOn bool, err error) {
	if info, err := h.opts.FS.Stat(seg.name); err != nil {
		return false, err
	} else if info.Size() != seg.size {
		return false, record.Corruptf("%s has %d bytes, not %d", seg.name, info.Size(), seg.size)
	}
	s, err := newScanner(h.opts.FS, seg)
	if err != nil {
		return false, err
	}
	defer s.file.Close()
	for {
		h.end = s.at
		frame, payload, ok, err := s.next()
		if err != nil {
			return false, err
		}
		if !ok {
			return false, h.checkTear(s)
		}
		if frame.kind == kindClosed {
			return false, checkClosed(s)
		}
		h.lastFrame = extent{seg.name, h.end.offset, frame.size()}
		if frame.kind == kindNext {
			h.end = s.at
			return true, nil
		}
		if frame.last > h.checkpoint {
			if err := h.replay(payload); err != nil {
				return false, err
			}
		}
	}
}

// checkClosed makes sure that a closing frame is not an old one whose overwriting
// the disk lost. It looks only a little way ahead, to keep a clean boot quick.
func checkClosed(s *scanner) error {
	s.limit = min(s.limit, s.at.offset+ioChunkBytes)
	behind, err := s.frameFrom(s.at.offset)
	if behind {
		return s.badFrame()
	}
	return err
}

// checkTear decides whether the lack of a good frame is the end of the log.
func (h *headScan) checkTear(s *scanner) error {
	_, begun, err := s.headerAt(s.at.offset)
	if err != nil {
		return err
	}
	if behind, err := s.frameFrom(s.at.offset + disk.BlockBytes); err != nil {
		return err
	} else if behind {
		return s.badFrame()
	}
	h.opts.Logger.Warn("the log was not closed cleanly; a torn write after its last good commit, if any, is dropped",
		"file", s.seg.name, "offset", s.at.offset, "lsn", uint64(s.at.last), "torn_frame_seen", begun)
	return nil
}

// checkEnd makes sure that nothing is known to lie past the head. One empty
// segment may: a crash can come between its creation and the frame that points to it.
func (h *headScan) checkEnd(tail *segment, later []*segment) error {
	early := record.Corruptf("%s ends at commit %d, but later commits were made", tail.name, h.end.last)
	if h.end.last < h.checkpoint {
		return early
	}
	for _, seg := range later {
		s, err := newScanner(h.opts.FS, seg)
		if err != nil {
			return err
		}
		used, err := s.frameFrom(s.at.offset)
		if err := errors.Join(err, s.file.Close()); err != nil {
			return err
		}
		if used || seg.seq != tail.seq+1 || seg.first != h.end.last+1 {
			return early
		}
	}
	return nil
}

// resume readies the log for appends.
func (l *Log) resume(strays []string, lastFrame extent) (err error) {
	fsys := l.opts.FS
	for _, name := range strays {
		if err := fsys.Remove(name); err != nil {
			return err
		}
	}
	if len(strays) > 0 {
		if err := disk.SyncDir(fsys, l.opts.Dir); err != nil {
			return err
		}
	}
	if lastFrame.size > 0 {
		if err := rewrite(fsys, lastFrame); err != nil {
			return err
		}
	}
	l.file, err = disk.OpenBlocks(fsys, l.tail().name, true)
	return err
}

// rewrite makes a frame durable. A failed sync can leave one in the page cache
// alone, marked clean, where a second sync would not touch it.
func rewrite(fsys disk.FS, frame extent) error {
	f, err := disk.OpenBlocks(fsys, frame.name, true)
	if err != nil {
		return err
	}
	blocks := disk.Blocks(int(frame.size))
	if _, err = f.ReadAt(blocks, frame.offset); err == nil {
		_, err = f.WriteAt(blocks, frame.offset)
	}
	return errors.Join(err, f.Close())
}
