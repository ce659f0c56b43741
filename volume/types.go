package volume

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

type (
	// LSN is a log sequence number, a uint64. Commits count from 1, and intents from [OutboxBase].
	LSN = record.LSN
	// PageIdx names a page. It is any uint64: volumes are sparse.
	PageIdx = record.PageIdx
	// Opening is one opening of a volume for writing: its Nonce, its Claim, and the LSNs at which it started.
	Opening = record.Opening
	// Lineage is a volume's openings, oldest first.
	Lineage = record.Lineage
)

const (
	// OutboxBase is the LSN of a volume's first intent.
	OutboxBase = record.OutboxBase
	// MaxPageIdx is the last page index.
	MaxPageIdx = record.MaxPageIdx
)

// Limits. Going past one is [ErrTooLarge].
const (
	MaxPageBytes    = 1 << 20
	MaxPayloadBytes = 1 << 20
	// MaxCommitBytes bounds a commit's pages, intents and marks together, each with a few bytes of overhead.
	MaxCommitBytes = 64 << 20
	// MaxNameBytes bounds an intent's Name and its Key.
	MaxNameBytes = 4 << 10
	// MaxHeaders and MaxHeaderBytes bound one intent's headers.
	MaxHeaders     = 256
	MaxHeaderBytes = 64 << 10
	// MaxMarkKeyBytes and MaxMarkBytes bound a mark's key and its value.
	MaxMarkKeyBytes = 8 << 10
	MaxMarkBytes    = 64 << 10
	// MaxQueues bounds the queue names that one volume ever uses.
	MaxQueues = 10_000
)

// KeyWindow is how long an idempotency key, or a job id that the caller chose, is remembered.
const KeyWindow = 24 * time.Hour

// Intent is a job that a commit asks for. Only Queue is required.
type Intent struct {
	// Queue is 1 to 128 letters, digits, '_', '.' or '-'.
	Queue string
	// JobID is minted if it is zero. One that the caller chose is remembered like a Key.
	JobID branded.ID
	// Name says what the job is about, such as an account.
	Name string
	// Version, with Name, says "this name reached this version": newer wins. An
	// intent without a version is an event, which nothing supersedes.
	Version branded.ID
	// Key is an idempotency key. Within [KeyWindow], a second commit with the same
	// Key in the same queue fails whole with [ErrDuplicateJob].
	Key     string
	Payload []byte
	Headers map[string]string
	// NotBefore holds the job back until that time.
	NotBefore time.Time
}

func (in *Intent) stored() *record.Intent { return (*record.Intent)(in) }

// withHeaders returns a copy that also has those of the given headers which it lacks.
func (in *Intent) withHeaders(headers map[string]string) *Intent {
	out := *in
	if len(in.Headers) == 0 {
		out.Headers = headers
	} else if len(headers) > 0 {
		out.Headers = maps.Clone(headers)
		maps.Copy(out.Headers, in.Headers)
	}
	return &out
}

// Check returns the error that a commit would give for this intent's fields.
func (in *Intent) Check() error {
	if err := record.CheckQueueName(in.Queue); err != nil {
		return err
	}
	return in.checkContents()
}

func (in *Intent) checkContents() error {
	switch {
	case len(in.Payload) > MaxPayloadBytes:
		return tooLarge("a payload", len(in.Payload), MaxPayloadBytes, "keep the data in pages and put a reference in the payload")
	case len(in.Name) > MaxNameBytes:
		return tooLarge("an intent's name", len(in.Name), MaxNameBytes, "use a hash of it")
	case len(in.Key) > MaxNameBytes:
		return tooLarge("an idempotency key", len(in.Key), MaxNameBytes, "use a hash of it")
	case !in.Version.IsZero() && in.Name == "":
		return fmt.Errorf("an intent for queue %q has version %s but no name: a version says what a name has reached", in.Queue, in.Version)
	case !in.NotBefore.IsZero() && (in.NotBefore.Before(time.Unix(0, math.MinInt64)) || in.NotBefore.After(time.Unix(0, math.MaxInt64))):
		return fmt.Errorf("the due time %v is out of range: use one between the years 1678 and 2261", in.NotBefore)
	case len(in.Headers) > MaxHeaders:
		return fmt.Errorf("%w: an intent has %d headers, and the limit is %d; put them in the payload", ErrTooLarge, len(in.Headers), MaxHeaders)
	case len(in.Headers) > 0:
		if n := (&record.Intent{Headers: in.Headers}).Weight(); n > MaxHeaderBytes {
			return tooLarge("an intent's set of headers", n, MaxHeaderBytes, "put them in the payload")
		}
	}
	return nil
}

func tooLarge(what string, size, limit int, remedy string) error {
	return fmt.Errorf("%w: %s has %d bytes, and the limit is %d; %s", ErrTooLarge, what, size, limit, remedy)
}

// Change is what one [Volume.Commit] writes.
type Change struct {
	// Base is the LSN of the snapshot that was read. The commit conflicts if any
	// page changed after it. With no base, a Change may hold only intents.
	Base LSN
	// Pages are written whole. A nil or empty value is an empty page.
	Pages map[PageIdx][]byte
	// Deletes are the pages to delete.
	Deletes []PageIdx
	Intents []Intent
}

// Receipt says where a commit landed.
type Receipt struct {
	// LSN is the commit's. Where there was nothing to write, it is that of the state that was read.
	LSN LSN
	// FirstIntent is the LSN of the commit's first intent, and the others follow
	// it in order. It is 0 if there are none.
	FirstIntent LSN
	// Intents counts the commit's intents.
	Intents int

	firstMinted uint64
	chosen      *map[int]branded.ID // behind a pointer, so that receipts can be compared
}

// JobID returns the job id of the commit's i-th intent, or the zero ID if there is none.
func (r Receipt) JobID(i int) branded.ID {
	if i < 0 || i >= r.Intents {
		return branded.ID{}
	}
	if r.chosen != nil {
		if id, ok := (*r.chosen)[i]; ok {
			return id
		}
	}
	id, _ := branded.New(record.JobBrand, r.firstMinted+uint64(i)) // the range was checked at ordering
	return id
}

// Page is a page that a scan found.
type Page struct {
	Idx  PageIdx
	Data []byte
}
