package volume

import (
	"errors"
	"fmt"
	"time"

	"github.com/graftbox/graftbox/branded"
)

// Status is a volume's state at one moment.
type Status struct {
	Group      branded.ID
	ReadOnly   bool
	Durability Durability
	// HasRemote says that the directory has a remote, whether or not this opening uses it.
	HasRemote bool

	// Head is the last acknowledged commit, made at HeadTime. LastIntent is its last intent, or 0.
	Head, LastIntent LSN
	HeadTime         time.Time
	// Synced and Fenced are the last commits on the disk and in the bucket. For a
	// directory that is read without its remote, Fenced is as of its last Close.
	Synced, Fenced LSN
	// Checkpoint is the last commit in the checkpoint, and Oldest the first in the log.
	Checkpoint, Oldest LSN

	// Lag is the age of the oldest commit that the bucket lacks, and LagBytes the size of them all.
	Lag      time.Duration
	LagBytes int64
	// Hydrated is false while some pages are only in the bucket.
	Hydrated bool

	LogBytes, StoreBytes int64
	// DiskFull says that commits are being refused to keep the reserve free.
	DiskFull bool

	// Shadow is nil when the opening has no remote.
	Shadow *ShadowStatus
	// Err is why the volume has stopped, or nil.
	Err error
}

// Status reports on the volume. It works on one that has stopped too.
func (v *Volume) Status() Status {
	id, head, stored, log := v.identity.get(), v.acked.head(), v.store.Newest(), v.log.Extent()
	s := Status{
		Group: id.group, ReadOnly: v.cfg.ReadOnly, Durability: v.cfg.Durability, HasRemote: id.attached,
		Head: head.LSN, HeadTime: time.Unix(0, head.Time).UTC(), Fenced: v.fenced.lsn(), Synced: v.synced.lsn(),
		Checkpoint: stored.Head.LSN, Oldest: log.First, Hydrated: stored.Base == nil,
		LogBytes: log.LiveBytes + log.SpareBytes, StoreBytes: v.store.DiskBytes(),
		DiskFull: v.diskFree() < v.cfg.reserveBytes, Err: v.Err(),
	}
	if head.LastIntent >= OutboxBase {
		s.LastIntent = head.LastIntent
	}
	if v.cfg.Shadow != nil {
		s.Shadow = new(v.cfg.Shadow.Status())
	} else if id.attached {
		s.Fenced = id.fencedAtClose
	}
	if !id.attached || id.lastOpening().Local {
		s.Durability = Local
	}
	v.lock()
	defer v.mu.Unlock()
	s.Lag, s.LagBytes = v.unfenced.lag(), v.unfenced.bytes
	return s
}

// Health returns nil while the volume can take commits and the bucket keeps up with it.
func (v *Volume) Health() error {
	s := v.Status()
	if s.Err != nil {
		return s.Err
	}
	var problems []error
	if s.DiskFull && !s.ReadOnly {
		problems = append(problems, fmt.Errorf("%w: commits to %s are refused; free some space", ErrDiskFull, v.cfg.Dir))
	}
	// Under Local a commit may rest for a second before it is sent.
	if s.Lag > v.cfg.CommitTimeout+time.Second {
		problems = append(problems, v.unavailable(s.Lag))
	}
	if s.Shadow != nil {
		problems = append(problems, s.Shadow.Err)
	}
	return errors.Join(problems...)
}
