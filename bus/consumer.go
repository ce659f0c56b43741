package bus

import (
	"context"
	"time"

	"github.com/graftbox/graftbox/branded"
)

const (
	// readBlock is how long Read waits for an entry, and so how soon a consumer
	// sees a lane that another process has made.
	readBlock = time.Second
	// An entry that has used suspectAttempts attempts and then loses its consumer
	// may be what kills consumers. Such entries are reclaimed one at a time,
	// suspectPause apart, so that they do not use up each other's attempts.
	suspectAttempts = 2
	suspectPause    = 50 * time.Millisecond
)

// Membership says what a consumer works on.
type Membership struct {
	Queue string
	// Group restricts it to one volume's lane. Zero means every lane of the queue.
	Group branded.ID
	// Name must differ from that of every other consumer, past or present.
	Name string
	// Ordered holds an entry back until the earlier ones of its name are reported.
	Ordered bool
}

// Consumer is one worker's view of a queue. It holds each entry that it is
// given until it finishes or releases it, or another consumer claims it. Calls
// may overlap, except two of Read.
type Consumer interface {
	// Read returns up to limit entries that nobody has been given, taking the
	// lanes in turn. It waits for about a second at most, and may return none.
	Read(ctx context.Context, limit int) ([]Delivery, error)
	// Claim takes delayed entries that are due, and entries whose consumer is gone.
	Claim(ctx context.Context, request ClaimRequest) (Claimed, error)
	// Renew shows that the consumer still works on the entries, and returns those
	// that another consumer holds now.
	Renew(ctx context.Context, group branded.ID, lsns []LSN) (taken []LSN, err error)
	// Finish records the results in one step. A result counts for nothing if the
	// entry has since passed to another consumer, except Done outside ordered mode.
	Finish(ctx context.Context, group branded.ID, results []Result) error
	// Release hands back everything that the consumer holds but keep, at no cost
	// in attempts. That covers entries whose delivery was lost on the way.
	Release(ctx context.Context, keep map[branded.ID][]LSN) error
	// Backlog says whether the consumer's lanes hold anything.
	Backlog(ctx context.Context) (Backlog, error)
	// Close releases the consumer's connection.
	Close() error
}

// Delivery is an entry in a consumer's hands.
type Delivery struct {
	Entry
	Group branded.ID
	// Attempt is 1 more than the attempts that failed or lost their consumer.
	Attempt int
}

// ClaimRequest bounds one Claim.
type ClaimRequest struct {
	// Groups are the lanes to look at; nil means all of the consumer's.
	Groups []branded.ID
	Limit  int
	// Idle is how long an entry must have gone unrenewed. Zero leaves other
	// consumers' entries alone.
	Idle time.Duration
}

// Claimed is what one Claim took.
type Claimed struct {
	Deliveries []Delivery
	// Next says how soon to look again at each lane that has more to claim.
	Next map[branded.ID]time.Duration
}

// Outcome is how an attempt ended.
type Outcome uint8

const (
	// Done reports success.
	Done Outcome = iota
	// Dead reports that the job is to be kept as a dead letter.
	Dead
	// Delay sets the entry aside, to be claimed later.
	Delay
)

// Result is a consumer's last word on a delivery.
type Result struct {
	Ref
	Outcome Outcome
	// Attempts is how many the job has used. Done ignores it.
	Attempts int
	// Reason goes with Dead, and After with Delay.
	Reason string
	After  time.Duration
}

// Backlog is what some lanes hold.
type Backlog struct {
	// Unfinished says that an entry is undelivered, pending or delayed.
	Unfinished bool
	// Unsettled says that there is an entry at all, if only a reported one.
	Unsettled bool
}
