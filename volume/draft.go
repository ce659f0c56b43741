package volume

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/occ"
)

const (
	// itemOverhead is what a page or a mark counts for beyond its bytes.
	itemOverhead = 16
	// Drafts larger than these are left to the collector, not pooled.
	maxPooledBytes = 1 << 20
	maxPooledItems = 256
)

// draft is a commit being put together. All copying and encoding happens here,
// outside the volume's lock; ordering only fills in the numbers.
type draft struct {
	base  LSN
	reads occ.Reads
	// final says that a conflict goes to the caller, and is not retried.
	final bool
	turn  *turn

	pages     []record.Page
	marks     []record.Mark
	pageAt    map[PageIdx]int // kept only by a Tx
	markAt    map[string]int
	queues    []queueDraft
	queueAt   map[string]int // kept only for many queues
	lastQueue int

	intents    int
	chosen     map[int]branded.ID // job ids that are not minted at ordering
	claims     []claim
	claimed    map[string]struct{}
	scheduled  []scheduledDraft
	headers    map[string]string // from the context, once hasHeaders
	hasHeaders bool

	weight int
	// grows: it adds data. contends: a transaction could conflict with it.
	// exempt: it helps to drain a queue, so backlog limits do not apply.
	grows, contends, exempt bool

	delta record.Delta
}

// queueDraft is what a draft changes in one queue.
type queueDraft struct {
	name    string
	data    []byte
	runs    []runDraft
	settled []record.Span // one for each intent, ordered
	tally   record.Tally
	state   *queue       // found at ordering
	stamped []record.Run // filled at ordering
}

// runDraft is a run in queueDraft.data. first and last count the commit's intents.
type runDraft struct{ start, first, last int }

// claim is an idempotency key or a chosen job id that must not have been used.
type claim struct {
	markKey, queue, key string
	intent              int
}

type scheduledDraft struct {
	queue      string
	due        time.Time
	intent     int
	value, run []byte
}

var draftPool = sync.Pool{New: func() any { return new(draft) }}

func newDraft() *draft { return draftPool.Get().(*draft) }

func (d *draft) release() {
	if d.weight > maxPooledBytes || len(d.pages)+len(d.marks)+len(d.queues) > maxPooledItems {
		return
	}
	if len(d.pageAt)+len(d.markAt) > 0 {
		clear(d.pageAt)
		clear(d.markAt)
	}
	clear(d.pages)
	clear(d.marks)
	for i := range d.queues {
		d.queues[i].state = nil
	}
	d.reads.Reset()
	*d = draft{
		reads: d.reads, pages: d.pages[:0], marks: d.marks[:0], pageAt: d.pageAt, markAt: d.markAt,
		queues: d.queues[:0], delta: record.Delta{Queues: d.delta.Queues[:0]},
	}
	draftPool.Put(d)
}

func (d *draft) empty() bool { return len(d.pages)+len(d.marks)+len(d.queues) == 0 }

// makeRoom counts more bytes towards the commit, if they fit.
func (d *draft) makeRoom(bytes int) error {
	if d.weight+bytes > MaxCommitBytes {
		return tooLarge("the commit", d.weight+bytes, MaxCommitBytes, "split it into several")
	}
	d.weight += bytes
	return nil
}

// setPage copies a page into the draft, in the place of d.pages[replace] if replace is not negative.
func (d *draft) setPage(page record.Page, replace int) error {
	if len(page.Data) > MaxPageBytes {
		return tooLarge(fmt.Sprintf("page %d", page.Idx), len(page.Data), MaxPageBytes, "split it over several pages")
	}
	bytes := itemOverhead + len(page.Data)
	if replace >= 0 {
		bytes -= itemOverhead + len(d.pages[replace].Data)
	}
	if err := d.makeRoom(bytes); err != nil {
		return err
	}
	page.Data = append([]byte(nil), page.Data...)
	if replace >= 0 {
		d.pages[replace] = page
	} else {
		d.pages = append(d.pages, page)
	}
	d.contends, d.grows = true, d.grows || !page.Deleted
	return nil
}

// setMark takes over mark's value.
func (d *draft) setMark(mark record.Mark) error {
	if at, ok := d.markAt[mark.Key]; ok {
		if err := d.makeRoom(len(mark.Value) - len(d.marks[at].Value)); err != nil {
			return err
		}
		d.marks[at] = mark
		return nil
	}
	if err := d.makeRoom(itemOverhead + len(mark.Key) + len(mark.Value)); err != nil {
		return err
	}
	if d.markAt == nil {
		d.markAt = map[string]int{}
	}
	d.markAt[mark.Key], d.marks = len(d.marks), append(d.marks, mark)
	return nil
}

// findQueue returns nil for a queue that the draft has not touched.
func (d *draft) findQueue(name string) *queueDraft {
	if d.lastQueue < len(d.queues) && d.queues[d.lastQueue].name == name {
		return &d.queues[d.lastQueue]
	}
	if at, ok := d.queueAt[name]; ok {
		d.lastQueue = at
		return &d.queues[at]
	}
	return nil
}

// queue returns the draft of a queue whose name has been checked. It is valid until the next call.
func (d *draft) queue(name string) *queueDraft {
	if q := d.findQueue(name); q != nil {
		return q
	}
	d.lastQueue = len(d.queues)
	if d.lastQueue == 1 {
		d.queueAt = map[string]int{d.queues[0].name: 0}
	}
	if d.lastQueue > 0 {
		d.queueAt[name] = d.lastQueue
	}
	if len(d.queues) < cap(d.queues) {
		d.queues = d.queues[:d.lastQueue+1]
	} else {
		d.queues = append(d.queues, queueDraft{})
	}
	q := &d.queues[d.lastQueue]
	*q = queueDraft{name: name, data: q.data[:0], runs: q.runs[:0], settled: q.settled[:0], stamped: q.stamped[:0]}
	return q
}

// enqueue adds an intent that a caller asked for. minted, if not zero, is its
// job id unless it has one. On an error the draft is as it was.
func (d *draft) enqueue(ctx context.Context, v *Volume, in *Intent, minted branded.ID) error {
	if v.cfg.Headers != nil {
		if !d.hasHeaders {
			d.headers, d.hasHeaders = v.cfg.Headers(ctx), true
		}
		in = in.withHeaders(d.headers)
	}
	if d.findQueue(in.Queue) == nil {
		if err := record.CheckQueueName(in.Queue); err != nil {
			return err
		}
	}
	if err := in.checkContents(); err != nil {
		return err
	}
	var claims []claim
	if in.Key != "" || !in.JobID.IsZero() {
		var err error
		if claims, err = d.claimsOf(in); err != nil {
			return err
		}
	}
	if in.JobID.IsZero() && !minted.IsZero() {
		named := *in
		named.JobID, in = minted, &named
	}
	if err := d.addIntent(v, in, len(claims)*(len(in.Queue)+4*itemOverhead)+len(in.Key)); err != nil {
		return err
	}
	for _, c := range claims {
		d.claimed[c.markKey], d.claims = struct{}{}, append(d.claims, c)
	}
	d.grows = true
	return nil
}

func (d *draft) claimsOf(in *Intent) (claims []claim, err error) {
	if in.Key != "" {
		claims = append(claims, claim{queueMarkKey(keyMark, in.Queue, in.Key), in.Queue, in.Key, d.intents})
	}
	if !in.JobID.IsZero() {
		claims = append(claims, claim{queueMarkKey(jobIDMark, in.Queue, in.JobID.String()), in.Queue, "", d.intents})
	}
	if d.claimed == nil {
		d.claimed = map[string]struct{}{}
	}
	for _, c := range claims {
		// Not ErrDuplicateJob, which would tell the caller that the job exists.
		if _, twice := d.claimed[c.markKey]; twice {
			return nil, fmt.Errorf("one commit has the key or job id %.80q twice for queue %q: give each intent its own", c.markKey[len(in.Queue)+2:], in.Queue)
		}
	}
	return claims, nil
}

// addIntent encodes a valid intent. extraBytes is what else it adds to the commit.
func (d *draft) addIntent(v *Volume, in *Intent, extraBytes int) error {
	weight := in.stored().Weight()
	if err := d.makeRoom(weight + extraBytes); err != nil {
		return err
	}
	d.putIntent(v, in, weight)
	return nil
}

// putIntent is addIntent once there is room. It returns the intent's queue.
func (d *draft) putIntent(v *Volume, in *Intent, weight int) *queueDraft {
	q, index := d.queue(in.Queue), d.intents
	d.intents++
	q.tally.Bytes += int64(weight)
	if !in.JobID.IsZero() {
		if d.chosen == nil {
			d.chosen = map[int]branded.ID{}
		}
		d.chosen[index] = in.JobID
	}
	if !in.NotBefore.IsZero() && in.NotBefore.After(v.Now()) {
		value, run := appendHeld(in, 0, "")
		d.scheduled = append(d.scheduled, scheduledDraft{in.Queue, in.NotBefore, index, value, run})
		q.tally.Scheduled++
		return q
	}
	q.tally.Ready++
	gap := 0
	if n := len(q.runs); n > 0 && len(q.data)-q.runs[n-1].start+weight <= record.RunBytes {
		gap, q.runs[n-1].last = index-q.runs[n-1].last, index
	} else {
		q.runs = append(q.runs, runDraft{len(q.data), index, index})
	}
	q.data = record.AppendIntent(q.data, in.stored(), uint64(gap))
	return q
}

// stamp turns the draft into the commit that the receipt describes, and those after it up to head.
func (d *draft) stamp(head record.Head, r Receipt) *record.Delta {
	for _, s := range d.scheduled {
		lsn := r.FirstIntent + LSN(s.intent)
		record.Stamp(s.run, lsn, head.Time, r.firstMinted+uint64(s.intent))
		d.marks = append(d.marks, record.Mark{Key: scheduledKey(s.queue, s.due, lsn), Value: s.value})
	}
	for _, c := range d.claims {
		d.marks = append(d.marks, record.Mark{Key: c.markKey, Value: record.AppendID(nil, r.JobID(c.intent)), Expires: head.Time + int64(KeyWindow)})
	}
	d.delta.First, d.delta.Head, d.delta.Pages, d.delta.Marks = r.LSN, head, d.pages, d.marks
	for i := range d.queues {
		d.delta.Queues = append(d.delta.Queues, d.queues[i].stamp(head.Time, r))
	}
	return &d.delta
}

func (q *queueDraft) stamp(time int64, r Receipt) record.Queue {
	after := record.NoIntent
	if q.state != nil {
		after = max(after, q.state.tally.Top)
	}
	for i, run := range q.runs {
		data := q.data[run.start:]
		if i+1 < len(q.runs) {
			data = q.data[run.start:q.runs[i+1].start]
		}
		record.Stamp(data, r.FirstIntent+LSN(run.first), time, r.firstMinted+uint64(run.first))
		last := r.FirstIntent + LSN(run.last)
		q.stamped = append(q.stamped, record.Run{After: after, Last: last, Data: data})
		after, q.tally.Top = last, last
	}
	for _, span := range q.settled {
		q.tally.Settled, q.tally.Published = q.tally.Settled.Extend(span), q.state.published
	}
	return record.Queue{Name: q.name, Runs: q.stamped, Tally: q.tally}
}
