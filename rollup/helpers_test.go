package rollup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// world is one bucket and the machines that use it.
type world struct {
	*testing.T
	store remote.Store
}

// simulate runs a test on a fake clock, with the bucket in memory.
func simulate(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(&world{t, remote.NewMemory()}) })
}

// bulky skips, in a short run, a test that moves much data.
func bulky(t *testing.T) {
	if testing.Short() {
		t.Skip("moves too much data for -short")
	}
}

// settle lets background work run to its end.
func settle() {
	time.Sleep(3 * time.Second)
	synctest.Wait()
}

// node is one machine: a disk, a network, and at times an open volume.
type node struct {
	*volume.Volume
	t       *testing.T
	options volume.Options
	net     *faultstore.Store
	shadow  *Shadow
}

func (w *world) node() *node {
	n := &node{t: w.T, net: faultstore.Wrap(w.store)}
	n.options = volume.Options{Dir: filepath.Join(w.TempDir(), "volume"), Knobs: &knobs.Knobs{CheckpointBytes: 4 << 20}}
	w.Cleanup(func() {
		if n.Volume != nil {
			n.crash()
		}
	})
	return n
}

func (w *world) writer(options Options) *node { return w.node().open(options) }

func (w *world) replica(options Options) *node { return w.node().readOnly().open(options) }

func (n *node) readOnly() *node { n.options.ReadOnly = true; return n }
func (n *node) onDemand() *node { n.options.OnDemand = true; return n }
func (n *node) local() *node    { n.options.Durability = volume.Local; return n }

func (n *node) tryOpen(options Options) (err error) {
	n.shadow = New(n.net, options)
	opts := n.options
	opts.Shadow = n.shadow
	n.Volume, err = volume.Open(n.t.Context(), opts)
	return err
}

func (n *node) open(options Options) *node {
	n.t.Helper()
	require.NoError(n.t, n.tryOpen(options))
	return n
}

// openAlone opens the directory without its remote.
func (n *node) openAlone() *node {
	n.t.Helper()
	var err error
	n.Volume, err = volume.Open(n.t.Context(), n.options)
	require.NoError(n.t, err)
	return n
}

func (n *node) close() {
	n.t.Helper()
	require.NoError(n.t, n.Close())
	n.Volume = nil
}

// crash ends the opening without one more request reaching the bucket.
func (n *node) crash() {
	n.net.SetFault(faultstore.Fault{Err: faultstore.ErrInjected})
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.Shutdown(ctx)
	n.Volume = nil
	n.net.SetRule(nil)
}

func (n *node) tryPut(idx volume.PageIdx, data []byte, intents ...volume.Intent) (volume.Receipt, error) {
	return n.Update(n.t.Context(), func(tx *volume.Tx) error {
		for _, intent := range intents {
			if _, err := tx.Enqueue(intent); err != nil {
				return err
			}
		}
		return tx.Write(idx, data)
	})
}

func (n *node) put(idx volume.PageIdx, text string, intents ...volume.Intent) volume.Receipt {
	n.t.Helper()
	receipt, err := n.tryPut(idx, []byte(text), intents...)
	require.NoError(n.t, err)
	return receipt
}

// churn makes count commits over ten pages.
func (n *node) churn(count int) {
	n.t.Helper()
	for i := range count {
		n.put(volume.PageIdx(i%10), fmt.Sprint("after ", n.Head()))
	}
}

// fill writes the pages from first on, in commits of about a MiB.
func (n *node) fill(first volume.PageIdx, count, size int, seed uint64) {
	n.t.Helper()
	for done := 0; done < count; {
		pages := map[volume.PageIdx][]byte{}
		for ; done < count && len(pages)*size < 1<<20; done++ {
			idx := first + volume.PageIdx(done)
			pages[idx] = noise(seed, idx, size)
		}
		_, err := n.Commit(n.t.Context(), volume.Change{Base: n.Head(), Pages: pages})
		require.NoError(n.t, err)
	}
}

// noise returns bytes that do not compress, and that follow from the arguments.
func noise(seed uint64, idx volume.PageIdx, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed, " ", idx))).Read(data)
	return data
}

func (n *node) tryRead(idx volume.PageIdx) (data []byte, err error) {
	err = n.View(n.t.Context(), func(s *volume.Snapshot) error {
		data, err = s.Read(idx)
		data = bytes.Clone(data)
		return err
	})
	return data, err
}

func (n *node) read(idx volume.PageIdx) string {
	n.t.Helper()
	data, err := n.tryRead(idx)
	require.NoError(n.t, err)
	return string(data)
}

func (n *node) compact() {
	n.t.Helper()
	require.NoError(n.t, n.shadow.Compact(n.t.Context()))
}

func job(payload string) volume.Intent { return volume.Intent{Queue: "jobs", Payload: []byte(payload)} }

func (n *node) entries(state volume.State) (entries []volume.Entry) {
	n.t.Helper()
	for entry, err := range n.Intents(n.t.Context(), "jobs", state) {
		require.NoError(n.t, err)
		entries = append(entries, entry)
	}
	return entries
}

// publishable returns the payloads that the bus may hear of.
func (n *node) publishable() (payloads []string) {
	for entry, err := range n.Publishable(n.t.Context(), "jobs", 0) {
		if err != nil {
			break
		}
		payloads = append(payloads, string(entry.Payload))
	}
	return payloads
}

// markKeys are the marks that tests set, and that digest looks at.
var markKeys = strings.Fields("a b c d e f g h")

// digest sums up the volume's head, pages, marks and intents.
func (n *node) digest() string {
	n.t.Helper()
	digest, err := n.tryDigest()
	require.NoError(n.t, err)
	return digest
}

func (n *node) tryDigest() (string, error) {
	sum := sha256.New()
	err := n.View(n.t.Context(), func(s *volume.Snapshot) error {
		for page, err := range s.Scan(0, volume.MaxPageIdx) {
			if err != nil {
				return err
			}
			fmt.Fprintln(sum, page.Idx, len(page.Data))
			sum.Write(page.Data)
		}
		for _, key := range markKeys {
			value, ok, err := s.Mark(key)
			if err != nil {
				return err
			}
			fmt.Fprintf(sum, "%s %t %x\n", key, ok, value)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	for _, state := range []volume.State{volume.Ready, volume.Scheduled, volume.Dead} {
		for _, e := range n.entries(state) {
			fmt.Fprintf(sum, "%v %d %s %x\n", state, e.LSN, e.JobID, e.Payload)
		}
	}
	q := n.Queue("jobs")
	return fmt.Sprintf("LSN %d, %d+%d+%d jobs, %x", n.Head(), q.Ready, q.Scheduled, q.Dead, sum.Sum(nil)[:8]), nil
}

// restored returns the digest of a fresh restore, after checking the whole remote.
func (w *world) restored() string {
	w.Helper()
	_, err := Verify(w.Context(), w.store, nil)
	require.NoError(w, err)
	r := w.replica(Options{NoFollow: true})
	defer r.close()
	return r.digest()
}

// objects returns the size of each object whose key starts with prefix.
func (w *world) objects(prefix string) map[string]int64 {
	w.Helper()
	sizes := map[string]int64{}
	for entry, err := range remote.NewClient(w.store).List(w.Context(), prefix, "", remote.MaxBatch) {
		require.NoError(w, err)
		sizes[entry.Key] = entry.Size
	}
	return sizes
}

func (w *world) storedBytes() (total int64) {
	for size := range maps.Values(w.objects("")) {
		total += size
	}
	return total
}

func (w *world) object(key string) []byte {
	w.Helper()
	data, _, err := remote.NewClient(w.store).Read(w.Context(), key, remote.Range{Length: 64 << 20})
	require.NoError(w, err)
	return data
}

func (w *world) setObject(key string, data []byte) {
	w.Helper()
	require.NoError(w, w.store.Put(w.Context(), key, data, remote.Condition{}))
}

// copied returns a world with a copy of the bucket.
func (w *world) copied() *world {
	other := &world{w.T, remote.NewMemory()}
	for key := range w.objects("") {
		other.setObject(key, w.object(key))
	}
	return other
}

func (w *world) state() *state {
	w.Helper()
	st, err := newBucket(w.store).load(w.Context())
	require.NoError(w, err)
	return st
}

func isSlotPut(r faultstore.Request) bool {
	return r.Op == faultstore.Put && strings.HasPrefix(r.Key, slotPrefix)
}

// onNext gives the next matching request a fault.
func (n *node) onNext(matches func(faultstore.Request) bool, fault faultstore.Fault) {
	used := false
	n.net.SetRule(func(r faultstore.Request) faultstore.Fault {
		if used || !matches(r) {
			return faultstore.Fault{}
		}
		used = true
		return fault
	})
}

// pauseAt holds the next matching request until resume is called.
func (n *node) pauseAt(matches func(faultstore.Request) bool) (resume func()) {
	hold := make(chan struct{})
	n.onNext(matches, faultstore.Fault{Hold: hold})
	return func() { close(hold) }
}

// async starts work, lets it run until it blocks, and returns a way to get its error.
func async(work func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	synctest.Wait()
	return func() error { return <-done }
}

func (n *node) putAsync(idx volume.PageIdx, data []byte, intents ...volume.Intent) (result func() error) {
	return async(func() error {
		_, err := n.tryPut(idx, data, intents...)
		return err
	})
}
