package rollup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// A warm replica that gets no answer in this time opens with what it has.
const offlineAfter = 2 * time.Second

// startWriting compares histories, claims, compares again, and brings the
// directory and the remote to the point where rollups can follow.
func (s *Shadow) startWriting(ctx context.Context, st *state) (*writer, error) {
	st, err := s.claim(ctx, st)
	if err != nil {
		return nil, err
	}
	w := s.newWriter(st)
	relation, common, err := s.compareForWriting(st)
	owesCommits := err == nil && relation == current && s.link.Local().Head.LSN > common && st.hasVolume()
	if err == nil {
		err = s.reconcile(ctx, st, relation, common)
	}
	if err == nil {
		err = s.begin(ctx, w)
	}
	if err != nil {
		if !owesCommits {
			_ = w.release(ctx) // a courtesy: this directory can open again without it
		}
		return nil, err
	}
	if s.base != nil {
		w.pinned = objectsOf(s.base.layers)
	}
	s.link.Fenced(w.current().head)
	w.start()
	return w, nil
}

// compareForWriting is compare, with a refusal where only an operator may decide.
func (s *Shadow) compareForWriting(st *state) (relation, record.LSN, error) {
	local := s.link.Local()
	if local.Base != nil && !st.hasVolume() {
		return 0, 0, fmt.Errorf("%s: %w, and this directory still lacks pages from the remote that it was restored from; open it with that remote", s.bucket.client, ErrNoVolume)
	}
	if local.MustExist && st.slot == 0 && len(s.link.Note()) > 0 {
		return 0, 0, fmt.Errorf("%s: %w, though this directory has had a remote; check the URL, or unset MustExist to upload the volume there", s.bucket.client, ErrNoVolume)
	}
	if local.Head.LSN <= 1 && st.hasVolume() && local.Group != st.group && s.hasClaimedHere() {
		return unborn, 0, nil // it was fenced before its first checkpoint
	}
	relation, common, err := compare(local, st)
	if relation == diverged && !s.options.SetAsideDiverged && tailAcknowledged(local, st, common) {
		err = fmt.Errorf("%w: the directory has the acknowledged commits %d to %d, which %s lacks, and another writer has gone on without them; "+
			"open it read-only to inspect them, or with SetAsideDiverged to save them in a file and continue from the remote",
			volume.ErrDiverged, common+1, local.Head.LSN, s.bucket.client)
	}
	return relation, common, err
}

func (s *Shadow) hasClaimedHere() bool {
	noted, err := s.bucket.codec.decodeNote(s.link.Note())
	return err == nil && noted.trusted == s.bucket.client.Address()
}

// reconcile makes the directory hold all that st does, and nothing that conflicts with it.
func (s *Shadow) reconcile(ctx context.Context, st *state, relation relation, common record.LSN) error {
	switch relation {
	case diverged:
		path, err := s.link.SetAside(ctx, common)
		if err != nil {
			return err
		}
		s.options.Logger.Warn("commits that the remote lacks were set aside", slog.Uint64("after_lsn", uint64(common)), slog.String("file", path))
		return s.restore(ctx, st)
	case unborn:
		return s.restore(ctx, st)
	case behind:
		if err := s.catchUp(ctx, st); err != nil {
			return err
		}
	}
	return s.attachBase(st)
}

// catchUp brings a directory that is behind up to st, the cheaper way.
func (s *Shadow) catchUp(ctx context.Context, st *state) error {
	r, err := s.bucket.newReplayer(ctx, s.link, st)
	if err == nil {
		if st.slot-r.slot > cheapCatchUpSlots+slotNumber(totalWeight(st.layers)/slotPeekBytes) {
			return s.restore(ctx, st)
		}
		err = r.catchUp(ctx)
	}
	if errors.Is(err, errOvertaken) {
		return s.restore(ctx, st)
	}
	return err
}

// restore replaces the directory's content with st. Page bodies come later.
func (s *Shadow) restore(ctx context.Context, st *state) error {
	image := s.bucket.image(ctx, st, flattening.emitLedger)
	s.base, s.restored = nil, true
	for _, l := range st.layers {
		if len(l.tables) > 0 {
			s.base = s.bucket.newBase(st.base, st.layers)
			image.Base, image.Descriptor = s.base, s.base.descriptor()
			break
		}
	}
	return s.link.Replace(ctx, image)
}

// attachBase gives a partly hydrated directory its missing pages again.
//
// They have not changed since the directory was restored, so any later state
// that the directory includes has them too, and clean-up has had less time to
// reach it. st is such a state, or nil.
func (s *Shadow) attachBase(st *state) error {
	descriptor := s.link.Local().Base
	if descriptor == nil || s.base != nil && st == nil {
		return nil
	}
	restored, err := s.bucket.decodeBase(descriptor)
	if err != nil {
		return fmt.Errorf("the directory's record of its restore point: %w", err)
	}
	if s.base = restored; st != nil && st.head.LSN >= restored.lsn() {
		s.base = s.bucket.newBase(st.base, st.layers)
	}
	s.link.SetBase(s.base)
	return nil
}

// begin adds this opening to the lineage, first in the directory and then in the remote.
func (s *Shadow) begin(ctx context.Context, w *writer) error {
	// The bus takes a higher claim for a later one, also where openings without
	// this remote have counted past its slots.
	claim := uint64(w.claim)
	if lineage := s.link.Local().Lineage; len(lineage) > 0 {
		claim = max(claim, lineage[len(lineage)-1].Claim+1)
	}
	if _, err := s.link.Begin(record.Opening{Nonce: w.nonce, Claim: claim}); err != nil {
		return err
	}
	st := w.current()
	if !st.hasVolume() || s.link.Local().Oldest > st.head.LSN+1 {
		return w.writeImage(ctx)
	}
	commits := s.link.Commits(st.head.LSN + 1)
	next, err := commits.Next()
	commits.Close()
	switch {
	case err != nil:
		return err
	case len(next) > 0 && next[0].First <= st.head.LSN:
		// The directory took several rollups as one record, and the remote has lost some of them.
		return w.writeImage(ctx)
	}
	return w.writeOpening(ctx)
}

// startReading catches up if the remote answers, and returns the place to follow from.
func (s *Shadow) startReading(ctx context.Context, st *state) (*replayer, error) {
	if st != nil { // just restored
		return s.bucket.newReplayer(ctx, s.link, st)
	}
	pingCtx, cancel := context.WithTimeout(ctx, offlineAfter)
	defer cancel()
	if err := s.bucket.client.Ping(pingCtx, boundaryKey); err != nil {
		s.health.report(following, err)
		return nil, errors.Join(ctx.Err(), s.attachBase(nil))
	}
	return untilNotOvertaken(func() (*replayer, error) {
		st, err := s.bucket.load(ctx)
		// An earlier round's restore may have been overtaken, and left half a volume.
		local := s.link.Local()
		whole := !local.Group.IsZero()
		if err == nil && whole {
			err = canFollow(local, st)
		}
		if whole && (errors.Is(err, errAhead) || errors.Is(err, remote.ErrUnreachable) && ctx.Err() == nil) {
			s.health.report(following, err)
			return nil, s.attachBase(nil)
		}
		if err == nil && whole {
			err = s.reconcile(ctx, st, behind, 0)
		} else if err == nil {
			err = s.restore(ctx, st)
		}
		if err != nil {
			return nil, err
		}
		return s.bucket.newReplayer(ctx, s.link, st)
	})
}
