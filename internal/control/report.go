package control

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
)

// The types in this file are also the command line's JSON output, which
// docs/cli.md describes. Add fields freely; rename or remove none.

// Status describes a volume.
type Status struct {
	Group      branded.ID `json:"group"`
	ReadOnly   bool       `json:"read_only"`
	Durability string     `json:"durability"`
	Head       volume.LSN `json:"head"`
	HeadTime   time.Time  `json:"head_time"`
	LastIntent volume.LSN `json:"last_intent"`
	Synced     volume.LSN `json:"synced"`
	Checkpoint volume.LSN `json:"checkpoint"`
	LogBytes   int64      `json:"log_bytes"`
	StoreBytes int64      `json:"store_bytes"`
	DiskFull   bool       `json:"disk_full"`
	Hydrated   bool       `json:"hydrated"`
	// Replication is nil for a volume that has no remote.
	Replication *Replication `json:"replication,omitempty"`
	Queues      []Queue      `json:"queues"`
	// Problems is empty while the volume is healthy.
	Problems []string `json:"problems"`
}

// Replication says how far the remote has come. For a directory that is read
// without its remote, only Fenced is set.
type Replication struct {
	Remote      string     `json:"remote,omitempty"`
	Fenced      volume.LSN `json:"fenced"`
	LagSeconds  float64    `json:"lag_seconds"`
	LagBytes    int64      `json:"lag_bytes"`
	LastContact time.Time  `json:"last_contact,omitzero"`
	RequestCost float64    `json:"request_cost"`
}

// Queue describes one queue.
type Queue struct {
	Name          string  `json:"name"`
	Ready         int64   `json:"ready"`
	Running       int     `json:"running"`
	Retrying      int     `json:"retrying"`
	Scheduled     int64   `json:"scheduled"`
	Dead          int64   `json:"dead"`
	Bytes         int64   `json:"bytes"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Paused        bool    `json:"paused"`
	Rebuilds      uint64  `json:"rebuilds"`
}

func statusOf(v volume.Status, queues []outbox.QueueStats, health error) *Status {
	s := &Status{
		Group: v.Group, ReadOnly: v.ReadOnly, Durability: v.Durability.String(),
		Head: v.Head, HeadTime: v.HeadTime, LastIntent: v.LastIntent, Synced: v.Synced, Checkpoint: v.Checkpoint,
		LogBytes: v.LogBytes, StoreBytes: v.StoreBytes, DiskFull: v.DiskFull, Hydrated: v.Hydrated,
		Queues: []Queue{}, Problems: []string{},
	}
	if v.HasRemote {
		s.Replication = &Replication{Fenced: v.Fenced}
	}
	if shadow := v.Shadow; shadow != nil {
		s.Replication = &Replication{
			Remote: shadow.Remote, Fenced: v.Fenced, LagSeconds: v.Lag.Seconds(), LagBytes: v.LagBytes,
			LastContact: shadow.LastContact.UTC(), RequestCost: shadow.MonthlyCost,
		}
	}
	for _, q := range queues {
		s.Queues = append(s.Queues, Queue{
			Name: q.Name, Ready: q.Ready, Running: q.Lane.Running, Retrying: q.Lane.Delayed, Scheduled: q.Scheduled, Dead: q.Dead,
			Bytes: q.Bytes, OldestSeconds: q.OldestAge.Seconds(), Paused: q.Paused, Rebuilds: q.Lane.Rebuilds,
		})
	}
	if health != nil {
		s.Problems = strings.Split(health.Error(), "\n")
	}
	return s
}

// Payload is a job's payload: as text if it is UTF-8, and otherwise in base64.
type Payload struct {
	Text   string `json:"payload,omitempty"`
	Binary []byte `json:"payload_base64,omitempty"`
}

// Job is an intent that is not done.
type Job struct {
	ID         branded.ID        `json:"id"`
	Queue      string            `json:"queue"`
	State      string            `json:"state"`
	LSN        volume.LSN        `json:"lsn"`
	RecordedAt time.Time         `json:"recorded_at"`
	NotBefore  time.Time         `json:"not_before,omitzero"`
	Name       string            `json:"name,omitempty"`
	Version    branded.ID        `json:"version,omitzero"`
	Key        string            `json:"key,omitempty"`
	Headers    map[string]string `json:"headers,omitempty"`
	Payload
	Attempts int    `json:"attempts,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

// JobOf describes an entry.
func JobOf(e volume.Entry) *Job {
	job := &Job{
		ID: e.JobID, Queue: e.Queue, State: e.State.String(), LSN: e.LSN, RecordedAt: e.RecordedAt, NotBefore: e.NotBefore.UTC(),
		Name: e.Name, Version: e.Version, Key: e.Key, Headers: e.Headers, Attempts: e.Attempts, Reason: e.Reason,
	}
	if utf8.Valid(e.Payload) {
		job.Text = string(e.Payload)
	} else {
		job.Binary = e.Payload
	}
	return job
}

// Commit sums up one commit.
type Commit struct {
	// First is below LSN where the commits of one rollup come as one.
	First       volume.LSN       `json:"first"`
	LSN         volume.LSN       `json:"lsn"`
	Time        time.Time        `json:"time"`
	Pages       []volume.PageIdx `json:"pages,omitempty"`
	PageBytes   int              `json:"page_bytes"`
	Deletes     []volume.PageIdx `json:"deletes,omitempty"`
	Marks       int              `json:"marks"`
	Jobs        map[string]int   `json:"jobs,omitempty"` // by queue
	Settlements int              `json:"settlements"`
}

// CommitOf sums up a commit.
func CommitOf(c volume.Commit) *Commit {
	sum := &Commit{
		First: c.First, LSN: c.LSN, Time: c.Time, Pages: slices.Sorted(maps.Keys(c.Pages)), Deletes: c.Deletes,
		Marks: len(c.Marks), Jobs: map[string]int{}, Settlements: c.Settlements,
	}
	for _, page := range c.Pages {
		sum.PageBytes += len(page)
	}
	for i := range c.Intents {
		sum.Jobs[c.Intents[i].Queue]++
	}
	return sum
}

// Verified counts what a verification has read.
type Verified struct {
	Commits int64 `json:"commits"`
	Pages   int64 `json:"pages"`
	Marks   int64 `json:"marks"`
	Intents int64 `json:"intents"`
	Bytes   int64 `json:"bytes"`
}
