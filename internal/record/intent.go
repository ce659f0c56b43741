package record

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/graftbox/graftbox/branded"
)

// JobBrand is the brand of the job ids that a volume mints.
const JobBrand = "JOB"

// Intent has the fields of volume.Intent, which documents them.
type Intent struct {
	Queue     string
	JobID     branded.ID
	Name      string
	Version   branded.ID
	Key       string
	Payload   []byte
	Headers   map[string]string
	NotBefore time.Time
}

// The flags that open each intent in a run.
const (
	hasStamp = 1 << iota // its LSN, time and minted job id follow in full
	hasGap               // other queues' intents lie between it and the one before
	hasJobID
	hasName
	hasVersion
	hasKey
	hasHeaders
	hasNotBefore
)

// StampBytes is the size of the fields that Stamp fills in.
const StampBytes = 24

// AppendIntent appends in to a run's data. gap is the distance from the LSN of
// the intent before it, which must be of the same commit. A gap of 0 leaves room
// for a stamp instead, as the first intent of a run must.
func AppendIntent(b []byte, in *Intent, gap uint64) []byte {
	at := len(b)
	b = append(b, 0)
	var flags byte
	switch {
	case gap == 0:
		flags, b = hasStamp, append(b, make([]byte, StampBytes)...)
	case gap > 1:
		flags, b = hasGap, binary.AppendUvarint(b, gap)
	}
	if !in.JobID.IsZero() {
		flags, b = flags|hasJobID, AppendID(b, in.JobID)
	}
	if in.Name != "" {
		flags, b = flags|hasName, AppendBytes(b, in.Name)
	}
	if !in.Version.IsZero() {
		flags, b = flags|hasVersion, AppendID(b, in.Version)
	}
	if in.Key != "" {
		flags, b = flags|hasKey, AppendBytes(b, in.Key)
	}
	if len(in.Headers) > 0 {
		flags, b = flags|hasHeaders, appendHeaders(b, in.Headers)
	}
	if !in.NotBefore.IsZero() {
		flags, b = flags|hasNotBefore, binary.AppendVarint(b, in.NotBefore.UnixNano())
	}
	b[at] = flags
	return AppendBytes(b, in.Payload)
}

func appendHeaders(b []byte, headers map[string]string) []byte {
	b = binary.AppendUvarint(b, uint64(len(headers)))
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		b = AppendBytes(AppendBytes(b, name), headers[name])
	}
	return b
}

// Stamp fills in what is known only once a commit is ordered: the LSN of the
// run's first intent, the time, and the job id that was minted for that LSN.
// The intents after it take the ids that follow, one for each LSN.
func Stamp(run []byte, lsn LSN, unixNano int64, snowflake uint64) {
	binary.LittleEndian.PutUint64(run[1:], uint64(lsn))
	binary.LittleEndian.PutUint64(run[9:], uint64(unixNano))
	binary.LittleEndian.PutUint64(run[17:], snowflake)
}

// AppendID appends a non-zero id in 11 bytes.
func AppendID(b []byte, id branded.ID) []byte {
	return binary.LittleEndian.AppendUint64(append(b, id.Brand()...), id.Snowflake())
}

// ReadID reads what AppendID wrote.
func ReadID(r *Reader) branded.ID {
	id, err := branded.New(string(r.Take(3)), r.Uint64())
	if err != nil {
		r.Fail()
	}
	return id
}

// Weight is what in counts for against a commit's size and its queue's backlog.
func (in *Intent) Weight() int {
	n := intentOverhead + len(in.Name) + len(in.Key) + len(in.Payload)
	if len(in.Headers) > 0 {
		for name, value := range in.Headers {
			n += headerOverhead + len(name) + len(value)
		}
	}
	return n
}

const (
	intentOverhead = 32
	headerOverhead = 4
)

// RunReader steps through a run's intents without allocating.
type RunReader struct {
	// LSN, Time and Weight describe the current intent.
	LSN    LSN
	Time   int64
	Weight int

	r                           Reader
	snowflake                   uint64
	jobID, version              branded.ID
	name, key, headers, payload []byte
	notBefore                   time.Time
}

// NewRunReader returns a reader that stands before the first intent in data.
func NewRunReader(data []byte) RunReader { return RunReader{r: NewReader(data)} }

// Next moves to the next intent. It returns false at the end, and on damage, which Err reports.
func (rr *RunReader) Next() bool {
	r := &rr.r
	if len(r.buf) == 0 {
		return false
	}
	flags := r.Byte()
	rr.advance(flags)
	rr.jobID, rr.version, rr.name, rr.key, rr.headers, rr.notBefore = branded.ID{}, branded.ID{}, nil, nil, nil, time.Time{}
	rr.Weight = intentOverhead
	if flags >= hasJobID {
		rr.readOptional(flags)
	}
	rr.payload = r.Bytes()
	rr.Weight += len(rr.name) + len(rr.key) + len(rr.payload)
	return !r.failed
}

func (rr *RunReader) advance(flags byte) {
	r, before := &rr.r, rr.LSN
	if flags&hasStamp != 0 {
		rr.LSN, rr.Time, rr.snowflake = LSN(r.Uint64()), int64(r.Uint64()), r.Uint64()
	} else {
		gap := uint64(1)
		if flags&hasGap != 0 {
			gap = r.Uvarint()
		}
		rr.LSN, rr.snowflake = rr.LSN+LSN(gap), rr.snowflake+gap
	}
	unstamped := before == 0 && flags&hasStamp == 0
	if unstamped || rr.LSN <= max(before, NoIntent) || rr.LSN > MaxIntentLSN || rr.snowflake > branded.MaxSnowflake {
		r.Fail()
	}
}

func (rr *RunReader) readOptional(flags byte) {
	r := &rr.r
	if flags&hasJobID != 0 {
		rr.jobID = ReadID(r)
	}
	if flags&hasName != 0 {
		rr.name = r.Bytes()
	}
	if flags&hasVersion != 0 {
		rr.version = ReadID(r)
	}
	if flags&hasKey != 0 {
		rr.key = r.Bytes()
	}
	if flags&hasHeaders != 0 {
		rr.headers = r.Rest()
		for range r.Count(2) {
			rr.Weight += headerOverhead + len(r.Bytes()) + len(r.Bytes())
		}
	}
	if flags&hasNotBefore != 0 {
		rr.notBefore = time.Unix(0, r.Varint()).UTC()
	}
}

// Err reports whether Next stopped at damage.
func (rr *RunReader) Err() error { return rr.r.Err("run of intents") }

// JobID returns the current intent's job id.
func (rr *RunReader) JobID() branded.ID {
	if !rr.jobID.IsZero() {
		return rr.jobID
	}
	id, _ := branded.New(JobBrand, rr.snowflake) // Next checked the range
	return id
}

// Intent returns the current intent. Its payload aliases the run.
func (rr *RunReader) Intent(queue string) Intent {
	in := Intent{
		Queue: queue, JobID: rr.JobID(), Name: string(rr.name), Version: rr.version,
		Key: string(rr.key), Payload: rr.payload, NotBefore: rr.notBefore,
	}
	if rr.headers != nil {
		r := NewReader(rr.headers)
		in.Headers = map[string]string{}
		for range r.Count(2) {
			name := string(r.Bytes())
			in.Headers[name] = string(r.Bytes())
		}
	}
	return in
}
