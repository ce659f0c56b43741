package commitlog

import (
	"fmt"
	"sort"

	"github.com/graftbox/graftbox/internal/record"
)

// Reader follows the durable frames of a log. It is for one goroutine.
type Reader struct {
	log  *Log
	next record.LSN
	scan *scanner
}

// NewReader returns a Reader whose first frame is the one that holds commit from.
func (l *Log) NewReader(from record.LSN) *Reader { return &Reader{log: l, next: from} }

// locate returns the segment that holds lsn and where its durable frames end,
// or nil if that commit is yet to come.
func (l *Log) locate(lsn record.LSN) (seg *segment, limit int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := sort.Search(len(l.live), func(i int) bool { return l.live[i].first > lsn }) - 1
	switch {
	case lsn > l.at.last:
		return nil, 0, nil
	case i < 0:
		return nil, 0, fmt.Errorf("%w: commit %d was asked for, and the oldest is %d", ErrTrimmed, lsn, l.live[0].first)
	case i == len(l.live)-1:
		return l.live[i], l.at.offset, nil
	}
	return l.live[i], l.live[i].size, nil
}

// Next returns the next frame's payload, which is valid until the next call.
// It returns nil at the log head, and can be called again later.
func (r *Reader) Next() ([]byte, error) {
	seg, limit, err := r.log.locate(r.next)
	if seg == nil {
		return nil, err
	}
	payload, err := r.readFrom(seg, limit)
	if err != nil {
		r.Close()
		// A segment that was recycled under the reader is not damaged.
		if _, _, trimmed := r.log.locate(r.next); trimmed != nil {
			return nil, trimmed
		}
	}
	return payload, err
}

func (r *Reader) readFrom(seg *segment, limit int64) (_ []byte, err error) {
	if r.scan == nil || r.scan.seg != seg {
		r.Close()
		if r.scan, err = newScanner(r.log.opts.FS, seg); err != nil {
			return nil, err
		}
	}
	r.scan.limit = limit
	for {
		frame, payload, ok, err := r.scan.next()
		if err != nil {
			return nil, err
		}
		if !ok || frame.kind != kindCommits {
			return nil, r.scan.badFrame()
		}
		if frame.last >= r.next {
			r.next = frame.last + 1
			return payload, nil
		}
	}
}

// Close releases the Reader's file. A later Next opens it again.
func (r *Reader) Close() {
	if r.scan != nil {
		r.scan.file.Close()
		r.scan = nil
	}
}
