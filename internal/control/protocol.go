package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/volume"
)

// Protocol is the version of the messages on the socket.
const Protocol = 1

// maxRequestBytes is well above the largest batch that enqueue sends.
const maxRequestBytes = volume.MaxCommitBytes

// Operator answers requests. It calls emit for each reply, and stops at emit's error.
type Operator interface {
	Do(ctx context.Context, request Request, emit func(Reply) error) error
}

// Op says what a request asks for.
type Op string

// The requests, and the field of Reply that answers each.
const (
	OpStatus  Op = "status"  // Status
	OpJobs    Op = "jobs"    // Job, for each
	OpLog     Op = "log"     // Commit, for each
	OpVerify  Op = "verify"  // Verified, as it goes and at the end
	OpRedrive Op = "redrive" // Settled
	OpDiscard Op = "discard" // Settled
	OpPause   Op = "pause"
	OpResume  Op = "resume"
	OpEnqueue Op = "enqueue" // Enqueued, also before an error
)

// Writes reports whether the request commits anything.
func (op Op) Writes() bool {
	return op != OpStatus && op != OpJobs && op != OpLog && op != OpVerify
}

// Request is one thing that an operator asks.
type Request struct {
	Protocol int `json:"protocol"`
	Op       Op  `json:"op"`
	// Queue may be empty for OpJobs, which then lists every queue.
	Queue string `json:"queue,omitempty"`
	// States are those that OpJobs lists; none means all.
	States []string `json:"states,omitempty"`
	// Jobs are those to redrive or discard, unless AllDead is set.
	Jobs    []branded.ID `json:"jobs,omitempty"`
	AllDead bool         `json:"all_dead,omitempty"`
	// From is the first commit for OpLog, or 0 for the oldest. Follow waits for more.
	From    volume.LSN `json:"from,omitempty"`
	Follow  bool       `json:"follow,omitempty"`
	Intents []Intent   `json:"intents,omitempty"`
}

// Intent is a volume.Intent on the wire.
type Intent struct {
	Queue     string            `json:"queue"`
	JobID     branded.ID        `json:"job_id,omitzero"`
	Name      string            `json:"name,omitempty"`
	Version   branded.ID        `json:"version,omitzero"`
	Key       string            `json:"key,omitempty"`
	Payload   []byte            `json:"payload,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	NotBefore time.Time         `json:"not_before,omitzero"`
}

// Reply is one step of an answer. One field is set, or End with its Failure.
type Reply struct {
	Status   *Status   `json:"status,omitempty"`
	Job      *Job      `json:"job,omitempty"`
	Commit   *Commit   `json:"commit,omitempty"`
	Verified *Verified `json:"verified,omitempty"`
	Settled  *int      `json:"settled,omitempty"`
	Enqueued *Enqueued `json:"enqueued,omitempty"`

	End     bool     `json:"end,omitempty"`
	Failure *Failure `json:"failure,omitempty"`
}

// Failure is an error on the wire. It keeps the one distinction that a client acts on.
type Failure struct {
	Message        string `json:"message"`
	OutcomeUnknown bool   `json:"outcome_unknown,omitempty"`
}

func (f *Failure) Error() string { return f.Message }

// Is matches volume.ErrOutcomeUnknown if the original error did.
func (f *Failure) Is(target error) bool {
	return f.OutcomeUnknown && target == volume.ErrOutcomeUnknown
}

func (f *Failure) err() error {
	if f == nil {
		return nil
	}
	return f
}

func failureOf(err error) *Failure {
	if err == nil {
		return nil
	}
	return &Failure{Message: err.Error(), OutcomeUnknown: errors.Is(err, volume.ErrOutcomeUnknown)}
}

func readRequest(r io.Reader) (request Request, err error) {
	err = json.NewDecoder(io.LimitReader(r, maxRequestBytes)).Decode(&request)
	switch {
	case request.Protocol != Protocol && (err == nil || request.Protocol != 0):
		return request, fmt.Errorf("the command speaks control protocol %d and the application %d: use a graftbox command of the application's version", request.Protocol, Protocol)
	case err != nil:
		return request, fmt.Errorf("the request is not JSON of at most %d bytes: %w", maxRequestBytes, err)
	}
	return request, nil
}
