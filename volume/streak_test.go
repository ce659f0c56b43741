package volume

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
)

func submit(t testing.TB, v *Volume, intents ...Intent) Pending {
	t.Helper()
	pending, err := v.Submit(background, Change{Intents: intents})
	require.NoError(t, err)
	return pending
}

// commitsFrom returns what the commit channel has from an LSN up to the head.
func commitsFrom(t testing.TB, v *Volume, from LSN) (commits []Commit) {
	t.Helper()
	for commit, err := range v.Subscribe(background, from) {
		require.NoError(t, err)
		if commits = append(commits, commit); commit.LSN == v.Head() {
			break
		}
	}
	return commits
}

func TestAStreakSharesOneRecordAndIsReadAsItsCommits(t *testing.T) {
	v := newVolume(t)
	enqueue(t, v, Intent{Queue: "a"}, Intent{Queue: "b"})
	first := v.Head() + 1
	var last Pending
	for i := range 10 {
		last = submit(t, v, Intent{Queue: string("ab"[i%2]), Payload: number(uint64(i))})
		require.Equal(t, first+LSN(i), last.LSN())
	}
	_, err := last.Wait(background)
	require.NoError(t, err)

	require.Less(t, len(collect(t, v.newCommitReader(first).all)), 5, "the keeper may end a streak or two")
	commits := commitsFrom(t, v, first+3)
	require.Len(t, commits, 7, "a subscriber may start inside it")
	for i, commit := range commits {
		require.Equal(t, [2]LSN{first + LSN(3+i), first + LSN(3+i)}, [2]LSN{commit.First, commit.LSN})
		require.Len(t, commit.Intents, 1)
		require.Equal(t, number(uint64(3+i)), commit.Intents[0].Payload)
	}
}

// Whatever interrupts a streak, each receipt must name the job that the volume keeps for it.
func TestReceiptsHoldWhateverEndsAStreak(t *testing.T) {
	for seed := range uint64(scaled(40, 8)) {
		fs, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(seed, 1))
		v := mustOpen(t, inMemory(fs))
		var pendings []Pending
		var sent []Intent
		for i := range 300 {
			in := Intent{Queue: string("abc"[random.IntN(3)]), Payload: number(uint64(i))}
			switch random.IntN(40) {
			case 0:
				_, err := v.Mint("VER")
				require.NoError(t, err)
			case 1:
				require.NoError(t, v.checkpoint(background))
			case 2:
				put(t, v, 1, "page")
			case 3:
				in.Key = fmt.Sprint(i)
			case 4:
				in.Payload = make([]byte, random.IntN(2*streakBytes))
			case 5:
				var ready int64
				for _, queue := range v.Queues() {
					ready += v.Queue(queue).Ready
				}
				require.EqualValues(t, i, ready, "seed %d", seed)
			}
			pendings, sent = append(pendings, submit(t, v, in)), append(sent, in)
		}
		want := map[string][]Entry{}
		for i, pending := range pendings {
			receipt, err := pending.Wait(background)
			require.NoError(t, err)
			in := sent[i]
			in.JobID = receipt.JobID(0)
			want[in.Queue] = append(want[in.Queue], Entry{Intent: in, LSN: receipt.FirstIntent})
		}
		recovered := mustOpen(t, inMemory(fs.CrashClone(vfs.CrashCloneCfg{})))
		require.Equal(t, v.Head(), recovered.Head())
		for queue, want := range want {
			got := entries(t, recovered, queue, Ready)
			require.Len(t, got, len(want), "seed %d", seed)
			for i := range got {
				require.Equal(t, [2]any{want[i].LSN, want[i].Intent}, [2]any{got[i].LSN, got[i].Intent}, "seed %d", seed)
			}
		}
	}
}

func TestAStreakCountsAgainstTheBacklogLimit(t *testing.T) {
	opts := inMemory(vfs.NewMem())
	in := Intent{Queue: "a", Payload: make([]byte, 100)}
	opts.BacklogLimit = int64(5 * in.stored().Weight())
	v := mustOpen(t, opts)
	for range 5 {
		submit(t, v, in)
	}
	_, err := v.Submit(background, Change{Intents: []Intent{in}})
	require.ErrorIs(t, err, ErrBacklogFull)
}
