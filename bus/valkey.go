package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/graftbox/graftbox/branded"
	"github.com/redis/go-redis/v9"
)

// inspectBatches bounds the batches of reports that one Inspect returns.
const inspectBatches = 4096

// valkey is the Bus on Valkey or Redis 7. This file has the committer's side.
type valkey struct {
	signals
	client   redis.UniversalClient
	sentinel *sentinel // nil unless under Sentinel
	address  string    // for errors; it holds no credentials
}

func (v *valkey) Admit(ctx context.Context, lane Lane, stamp Stamp, top LSN, entries []Entry) (int, error) {
	for len(entries) > 0 && entries[0].LSN <= top {
		entries = entries[1:]
	}
	args := append(make([]any, 0, 2+5*len(entries)), stamp.String(), uint64(top))
	wire := make([]wireEntry, len(entries))
	for i := range entries {
		args = appendEntry(args, &entries[i], &wire[i])
	}
	if _, err := v.runStamped(ctx, admitScript, lane, args...); err != nil {
		return 0, err
	}
	return len(entries), nil
}

func (v *valkey) Inspect(ctx context.Context, lane Lane, stamp Stamp) (State, error) {
	reply, err := v.runStamped(ctx, inspectScript, lane, stamp.String(), inspectBatches)
	if err != nil {
		return State{}, err
	}
	batches := list(at(reply, 9))
	state := State{
		Top:       parseStreamID(text(at(reply, 1))),
		Delivered: parseStreamID(text(at(reply, 2))),
		Length:    integer(at(reply, 3)),
		Pending:   integer(at(reply, 4)),
		Quiet:     millis(at(reply, 5)),
		Delayed:   integer(at(reply, 6)),
		Due:       integer(at(reply, 7)),
		More:      integer(at(reply, 8)) > len(batches),
		Batches:   len(batches),
	}
	var bytes int
	for _, batch := range batches {
		bytes += len(text(batch))
	}
	state.Reports = slices.Grow(state.Reports, bytes/refBytes)
	for _, batch := range batches {
		state.Reports = appendReports(state.Reports, text(batch))
	}
	return state, nil
}

func (v *valkey) Scan(ctx context.Context, lane Lane, stamp Stamp, after LSN, limit int) ([]Ref, error) {
	reply, err := v.runStamped(ctx, scanScript, lane, stamp.String(), uint64(after), limit)
	if err != nil {
		return nil, err
	}
	var refs []Ref
	for _, item := range list(at(reply, 1)) {
		id := text(at(item, 0))
		ref := Ref{LSN: parseStreamID(id)}
		if strings.HasSuffix(id, "-0") {
			ref.Job, _ = branded.Parse(text(at(item, 1))) // stays zero in a foreign entry
		}
		refs = append(refs, ref)
	}
	return refs, nil
}

func (v *valkey) Remove(ctx context.Context, lane Lane, stamp Stamp, r Removal) (bool, error) {
	below, _ := slices.BinarySearch(r.Settled, r.Floor)
	trimmed := make([]byte, 0, 16*below)
	for _, lsn := range r.Settled[:below] {
		trimmed = append(strconv.AppendUint(trimmed, uint64(lsn), 10), ' ')
	}
	args := []any{stamp.String(), r.Batches, uint64(max(r.Floor, 1)), r.Drained, trimmed}
	reply, err := v.runStamped(ctx, removeScript, lane, appendLSNs(args, r.Settled[below:])...)
	return integer(at(reply, 1)) > 0, err
}

// appendLSNs passes pointers, which unlike numbers go into an any without allocating.
func appendLSNs(args []any, lsns []LSN) []any {
	for i := range lsns {
		args = append(args, (*uint64)(&lsns[i]))
	}
	return args
}

func (v *valkey) Rebuild(ctx context.Context, lane Lane, stamp Stamp) error {
	_, err := v.runStamped(ctx, rebuildScript, lane, stamp.String())
	if err == nil {
		v.wakeConsumers(lane)
	}
	return err
}

func (v *valkey) Restamp(ctx context.Context, lane Lane, from, to Stamp) error {
	_, err := v.runStamped(ctx, restampScript, lane, from.String(), to.String())
	return err
}

func (v *valkey) Close() error {
	err := v.client.Close()
	if v.sentinel != nil {
		v.sentinel.close()
	}
	if errors.Is(err, redis.ErrClosed) {
		return nil
	}
	return err
}

// runStamped runs one of the committer's scripts, whose replies open with a verdict.
func (v *valkey) runStamped(ctx context.Context, script *redis.Script, lane Lane, args ...any) (any, error) {
	reply, err := v.run(ctx, script, lane.appendKeys(nil), args...)
	if err != nil {
		return nil, err
	}
	switch text(at(reply, 0)) {
	case "ok":
		return reply, nil
	case "stamp":
		found, _ := parseStamp(text(at(reply, 1)))
		return nil, &StampError{Missing: at(reply, 1) == nil, Found: found, Top: parseStreamID(text(at(reply, 2)))}
	}
	return nil, fmt.Errorf("%w: %s", ErrLaneDamaged, text(at(reply, 1)))
}

func (v *valkey) run(ctx context.Context, script *redis.Script, keys []string, args ...any) (any, error) {
	reply, err := script.Run(ctx, v.client, keys, args...).Result()
	return reply, v.explain(ctx, err)
}

// explain turns an error of the client into one of this package. It also has a
// cluster's slots read again, since they may have moved: go-redis does that after
// a failed dial, which quietly hides from it, and otherwise once a minute.
func (v *valkey) explain(ctx context.Context, err error) error {
	cluster, clustered := v.client.(*redis.ClusterClient)
	if clustered && err != nil && ctx.Err() == nil {
		cluster.ReloadState(ctx)
	}
	has := func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) }
	switch {
	case err == nil:
		return nil
	case errors.Is(err, redis.ErrClosed):
		return ErrClosed
	case has("WRONGTYPE"), has("NOGROUP"), has("UNBLOCKED"):
		return fmt.Errorf("%w: %w", ErrLaneDamaged, err)
	}
	if has("MOVED") && !clustered {
		return fmt.Errorf("bus at %s is a cluster: use a valkey+cluster:// URL: %w", v.address, err)
	}
	return fmt.Errorf("bus at %s: %w", v.address, err)
}

func formatLSN(lsn LSN) string { return strconv.FormatUint(uint64(lsn), 10) }
