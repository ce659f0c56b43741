package torture

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

// patience is how long a real process or server gets on a loaded machine.
const patience = 2 * time.Minute

// journal is what real processes have said.
type journal struct {
	mu              sync.Mutex
	kept            vows
	refused, mailed map[transferID]bool
}

func newJournal() *journal {
	return &journal{kept: vows{}, refused: map[transferID]bool{}, mailed: map[transferID]bool{}}
}

func (j *journal) hear(word string, id transferID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch word {
	case saysFenced:
		j.kept.add(id, "was acknowledged")
	case saysRefused:
		j.refused[id] = true
	case saysMailed:
		j.mailed[id] = true
		fallthrough
	case saysSeen:
		j.kept.add(id, "came over the bus")
	}
}

func (j *journal) keep(more vows) {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.Copy(j.kept, more)
}

// drainAndCheck works off every job, and holds the books to the journal.
func (j *journal) drainAndCheck(t *testing.T, box *graftbox.Box) books {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for first := true; first || unsettled(box.Volume()) > 0; first = false {
		var drains errgroup.Group
		for queue, handler := range handlers(box, j.hear) {
			drains.Go(func() error { return box.Drain(ctx, queue, handler, hastyWorker()...) })
		}
		require.NoError(t, drains.Wait(), "health: %v", box.Health())
		require.True(t, pace.Sleep(ctx, 50*time.Millisecond), "scheduled jobs never came due")
	}
	b, err := audit(ctx, box.Volume())
	require.NoError(t, err)
	require.NoError(t, j.kept.check(b))
	require.NoError(t, b.checkSettled(func(id transferID) bool { return j.mailed[id] }))
	for id := range j.refused {
		require.False(t, b.has(id), "transfer %d is in the books, though it was refused", id)
	}
	require.NoError(t, errorOf(box.Volume().Verify(ctx, nil)))
	return b
}

// branch is a running child process.
type branch struct {
	*testserver.Process
	cmd    *exec.Cmd
	stderr bytes.Buffer
	open   chan struct{}
	heard  chan struct{} // closed once all that it said is in the journal
}

type soak struct {
	*testing.T
	*journal
	dice   *dice
	valkey *testserver.ValkeyServer
	minio  *testserver.S3Server
	dirs   [2]string // the first is the writer's
	orders branchOrders
	// synced was acknowledged under Local since the writer's directory last changed.
	// It is owed once an opening there has waited for the fence.
	synced vows

	kills    int
	openTime time.Duration // of the last branch that got that far
}

func (s *soak) launch() *branch {
	s.orders.Dir, s.orders.FirstTransfer = s.dirs[0], s.orders.FirstTransfer+1_000_000
	s.orders.OnDemand, s.orders.Durability = s.dice.chance(0.3), oneOf(s.dice, volume.Replicated, volume.Replicated, volume.Local)
	orders, err := json.Marshal(s.orders)
	require.NoError(s, err)
	program, err := os.Executable()
	require.NoError(s, err)
	said, stdout, err := os.Pipe()
	require.NoError(s, err)
	defer stdout.Close()
	b := &branch{cmd: exec.Command(program), open: make(chan struct{}), heard: make(chan struct{})}
	b.cmd.Env, b.cmd.Stdout, b.cmd.Stderr = append(os.Environ(), branchVariable+"="+string(orders)), stdout, &b.stderr
	b.Process, err = testserver.Spawn(b.cmd)
	require.NoError(s, err)
	s.Cleanup(b.Kill)
	go s.listen(b, said, s.synced, s.orders.Durability)
	return b
}

func (s *soak) listen(b *branch, said *os.File, synced vows, durability volume.Durability) {
	defer close(b.heard)
	defer said.Close()
	for lines := bufio.NewScanner(said); lines.Scan(); {
		var word string
		var id transferID
		assert.NoError(s, errorOf(fmt.Sscan(lines.Text(), &word, &id)))
		switch word {
		case saysOpen:
			if durability == volume.Replicated {
				s.keep(synced)
			}
			close(b.open)
		case saysSynced:
			synced.add(id, "was acknowledged under Local, and its directory opened again")
		default:
			s.hear(word, id)
		}
	}
}

func (s *soak) awaitOpen(b *branch) {
	started := time.Now()
	select {
	case <-b.open:
		s.openTime, s.orders.Takeover = time.Since(started), false
	case <-b.Exited():
		s.Fatalf("a branch ended with %v: %s", b.cmd.ProcessState, &b.stderr)
	case <-time.After(patience):
		s.Fatal("a branch does not open")
	}
}

// kill fails the test if the branch has ended by itself, unless it was fenced and may be.
func (s *soak) kill(b *branch, deposed bool) {
	b.Kill()
	<-b.heard
	if state := b.cmd.ProcessState; !state.Exited() {
		s.kills++
	} else if !deposed || state.ExitCode() != exitFenced && !bytes.Contains(b.stderr.Bytes(), []byte(volume.ErrExpired.Error())) {
		s.Fatalf("a branch ended with %v: %s", state, &b.stderr)
	}
}

// failOver makes the other directory the writer. It is stale, or diverged, or empty.
func (s *soak) failOver() {
	s.dirs[0], s.dirs[1], s.orders.Takeover, s.synced = s.dirs[1], s.dirs[0], true, vows{}
	if s.dice.chance(0.4) {
		require.NoError(s, os.RemoveAll(s.dirs[0]))
	}
}

func (s *soak) round() {
	b := s.launch()
	if s.dice.chance(0.2) { // in mid-recovery, mid-restore or mid-claim
		time.Sleep(s.dice.upTo(s.openTime))
		s.kill(b, false)
		return
	}
	s.awaitOpen(b)
	time.Sleep(s.dice.upTo(150 * time.Millisecond))
	switch s.dice.intN(20) {
	case 0:
		require.NoError(s, s.valkey.Client().FlushAll(s.Context()).Err())
	case 1:
		require.NoError(s, s.valkey.Client().Save(s.Context()).Err()) // for a later restart to go back to
	case 2:
		s.valkey.Kill()
		s.valkey.Start()
	case 3, 4, 5:
		b = s.depose(b)
	}
	time.Sleep(s.dice.upTo(150 * time.Millisecond))
	s.kill(b, false)
}

// depose has a successor take over from a branch that runs, or that is stopped for the while.
func (s *soak) depose(old *branch) *branch {
	if s.dice.chance(0.5) {
		require.NoError(s, old.cmd.Process.Signal(syscall.SIGSTOP))
	}
	s.failOver()
	successor := s.launch()
	s.awaitOpen(successor)
	time.Sleep(s.dice.upTo(200 * time.Millisecond))
	_ = old.cmd.Process.Signal(syscall.SIGCONT) // it may have ended already
	time.Sleep(s.dice.upTo(100 * time.Millisecond))
	s.kill(old, true)
	return successor
}

func TestTheBankSurvivesKillsOfRealProcesses(t *testing.T) {
	t.Logf("seed %d", *firstSeed)
	s := &soak{T: t, journal: newJournal(), synced: vows{}, dice: newDice(*firstSeed, 0), valkey: testserver.Valkey(t), minio: testserver.MinIO(t)}
	s.minio.Setenv(t)
	s.dirs = [2]string{filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")}
	s.orders = branchOrders{Remote: s.minio.RemoteURL("bank"), Bus: s.valkey.URL}
	for s.kills < effort(3, 10, 500) || len(s.kept) == 0 {
		if s.round(); s.dice.chance(0.15) {
			s.failOver()
		}
	}

	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	s.orders.Dir, s.orders.Durability = s.dirs[0], volume.Replicated
	box, err := graftbox.Open(t.Context(), s.orders.options())
	require.NoError(t, err)
	s.keep(s.synced)
	final := s.drainAndCheck(t, box)
	require.NoError(t, box.Close())
	t.Logf("%d kills, %d transfers", s.kills, len(final.transfers()))

	store, err := remote.Open(t.Context(), s.orders.Remote, remote.Options{})
	require.NoError(t, err)
	require.NoError(t, errors.Join(errorOf(rollup.Verify(t.Context(), store, nil)), store.Close()))
	restored, err := graftbox.Open(t.Context(), graftbox.Options{Dir: t.TempDir(), Remote: s.orders.Remote})
	require.NoError(t, err)
	assert.Equal(t, final.digest, s.drainAndCheck(t, restored).digest)
	require.NoError(t, restored.Close())
}
