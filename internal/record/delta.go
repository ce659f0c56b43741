package record

import "encoding/binary"

// appendIntentLSN stores an intent LSN as its distance from NoIntent, which is
// short. Zero, for "none", is stored as NoIntent.
func appendIntentLSN(b []byte, lsn LSN) []byte {
	return binary.AppendUvarint(b, uint64(max(lsn, NoIntent)-NoIntent))
}

func readIntentLSN(r *Reader) LSN { return readOffset(r, NoIntent) }

// readOffset reads a distance from an intent LSN that stays inside the reserved range.
func readOffset(r *Reader, from LSN) LSN {
	n := r.Uvarint()
	if n > uint64(MaxIntentLSN-from) {
		r.Fail()
		return from
	}
	return from + LSN(n)
}

// Append appends h's binary form.
func (h Head) Append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(h.LSN))
	b = appendIntentLSN(b, h.LastIntent)
	b = binary.LittleEndian.AppendUint64(b, uint64(h.Time))
	return binary.LittleEndian.AppendUint64(b, h.Minted)
}

// ReadHead reads what Head.Append wrote.
func ReadHead(r *Reader) Head {
	h := Head{LSN: LSN(r.Uvarint()), LastIntent: readIntentLSN(r), Time: int64(r.Uint64()), Minted: r.Uint64()}
	if h.LSN > MaxCommitLSN {
		r.Fail()
	}
	return h
}

// Append appends t's binary form.
func (t *Tally) Append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(t.Settled)))
	prev := NoIntent
	for _, span := range t.Settled {
		b = binary.AppendUvarint(b, uint64(span.After-prev))
		b = binary.AppendUvarint(b, uint64(span.Last-span.After))
		prev = span.Last
	}
	b = appendIntentLSN(appendIntentLSN(b, t.Top), t.Published)
	for _, n := range [...]int64{t.Ready, t.Scheduled, t.Dead, t.Bytes} {
		b = binary.AppendVarint(b, n)
	}
	return append(b, byte(t.Switch))
}

// ReadTally reads what Tally.Append wrote.
func ReadTally(r *Reader) Tally {
	var t Tally
	prev := NoIntent
	for range r.Count(2) {
		after := readOffset(r, prev)
		prev = readOffset(r, after)
		t.Settled = t.Settled.Extend(Span{after, prev})
	}
	t.Top, t.Published = readIntentLSN(r), readIntentLSN(r)
	t.Ready, t.Scheduled, t.Dead, t.Bytes = r.Varint(), r.Varint(), r.Varint(), r.Varint()
	if t.Switch = Switch(r.Byte()); t.Switch > Resume {
		r.Fail()
	}
	return t
}

// appendBody stores a value as its length plus one, and a deletion as zero.
func appendBody(b, value []byte, deleted bool) []byte {
	if deleted {
		return append(b, 0)
	}
	return append(binary.AppendUvarint(b, uint64(len(value))+1), value...)
}

func readBody(r *Reader) (value []byte, deleted bool) {
	n := r.Uvarint()
	if n == 0 {
		return nil, true
	}
	return r.Take(n - 1), false
}

// Append appends d's binary form.
func (d *Delta) Append(b []byte) []byte {
	b = d.Head.Append(b)
	b = binary.AppendUvarint(b, uint64(d.Head.LSN-d.First))
	b = binary.AppendUvarint(b, uint64(len(d.Pages)))
	for i := range d.Pages {
		p := &d.Pages[i]
		b = appendBody(binary.AppendUvarint(b, uint64(p.Idx)), p.Data, p.Deleted)
	}
	b = binary.AppendUvarint(b, uint64(len(d.Marks)))
	for i := range d.Marks {
		m := &d.Marks[i]
		b = binary.AppendVarint(appendBody(AppendBytes(b, m.Key), m.Value, m.Deleted), m.Expires)
	}
	b = binary.AppendUvarint(b, uint64(len(d.Queues)))
	for i := range d.Queues {
		q := &d.Queues[i]
		b = binary.AppendUvarint(q.Tally.Append(AppendBytes(b, q.Name)), uint64(len(q.Runs)))
		for _, run := range q.Runs {
			b = binary.AppendUvarint(appendIntentLSN(b, run.After), uint64(run.Last-run.After))
			b = AppendBytes(b, run.Data)
		}
	}
	return b
}

// DecodeDelta reads one Delta from the front of b. The result aliases b.
func DecodeDelta(b []byte) (d *Delta, rest []byte, err error) {
	r := NewReader(b)
	d = &Delta{Head: ReadHead(&r)}
	earlier := LSN(r.Uvarint())
	if earlier > d.Head.LSN {
		r.Fail()
	}
	d.First = d.Head.LSN - earlier
	d.Pages = ReadList(&r, 2, readPage)
	d.Marks = ReadList(&r, 3, readMark)
	d.Queues = ReadList(&r, 11, readQueue)
	if err := r.Err("commit record"); err != nil {
		return nil, nil, err
	}
	return d, r.Rest(), nil
}

// DecodeDeltas reads every Delta in b. The results alias b.
func DecodeDeltas(b []byte) ([]*Delta, error) {
	var deltas []*Delta
	for len(b) > 0 {
		d, rest, err := DecodeDelta(b)
		if err != nil {
			return nil, err
		}
		deltas, b = append(deltas, d), rest
	}
	return deltas, nil
}

func readPage(r *Reader) Page {
	p := Page{Idx: PageIdx(r.Uvarint())}
	p.Data, p.Deleted = readBody(r)
	return p
}

func readMark(r *Reader) Mark {
	m := Mark{Key: string(r.Bytes())}
	m.Value, m.Deleted = readBody(r)
	m.Expires = r.Varint()
	return m
}

func readQueue(r *Reader) Queue {
	q := Queue{Name: string(r.Bytes()), Tally: ReadTally(r), Runs: ReadList(r, 3, readRun)}
	if !r.Failed() && CheckQueueName(q.Name) != nil {
		r.Fail()
	}
	return q
}

func readRun(r *Reader) Run {
	after := readIntentLSN(r)
	return Run{After: after, Last: readOffset(r, after), Data: r.Bytes()}
}
