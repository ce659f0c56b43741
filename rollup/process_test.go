package rollup

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// roleVariable turns the test binary into one of the programs below. Its
// arguments are then a remote URL, a directory and a number.
const roleVariable = "ROLLUP_TEST_ROLE"

type program struct {
	store  remote.Store
	dir    string
	number int
}

func TestMain(m *testing.M) {
	role := map[string]func(program) error{"contend": program.contend, "load": program.load, "check": program.check}[os.Getenv(roleVariable)]
	if role == nil {
		goleak.VerifyTestMain(m)
		return
	}
	store, err := remote.Open(context.Background(), os.Args[1], remote.Options{})
	number, _ := strconv.Atoi(os.Args[3])
	if err == nil {
		err = role(program{store, os.Args[2], number})
	}
	if err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
	status, _ := os.ReadFile("/proc/self/status") // its peak memory, on Linux
	fmt.Printf("%s", status)
}

func command(t *testing.T, server *testserver.S3Server, role string, number int) *exec.Cmd {
	cmd := exec.Command(os.Args[0], server.RemoteURL("volume"), t.TempDir(), strconv.Itoa(number))
	cmd.Env = append(append(os.Environ(), server.Env()...), roleVariable+"="+role)
	cmd.Stderr = os.Stderr
	return cmd
}

func (p program) open(options Options) (*volume.Volume, error) {
	return volume.Open(context.Background(), volume.Options{Dir: p.dir, Shadow: New(p.store, options)})
}

// contend takes the volume over whenever it has lost it, and prints each commit that was acknowledged.
func (p program) contend() error {
	for idx := volume.PageIdx(p.number) << 32; ; time.Sleep(rand.N(100 * time.Millisecond)) {
		v, err := p.open(Options{Takeover: true, Retention: time.Second})
		for first := true; err == nil; first = false {
			idx++
			var receipt volume.Receipt
			receipt, err = v.Commit(context.Background(), volume.Change{
				Base: v.Head(), Pages: map[volume.PageIdx][]byte{idx: noise(0, idx, 100)}, Intents: []volume.Intent{job(fmt.Sprint(idx))},
			})
			if err == nil {
				fmt.Println(p.number, idx, receipt.LSN, first)
			}
			time.Sleep(rand.N(5 * time.Millisecond))
		}
		if v != nil {
			_ = v.Close() // it has stopped already
		}
		// A rival's clean-up can also overtake a directory that is still being filled.
		if !errors.Is(err, volume.ErrFenced) && !errors.Is(err, volume.ErrExpired) {
			return err
		}
	}
}

func TestTwoProcessesRaceThroughTakeoversAndLoseNothing(t *testing.T) {
	bulky(t)
	takeovers := 10
	if testserver.Torture() {
		takeovers = 50
	}
	server := testserver.MinIO(t)
	server.Setenv(t)
	output, input, err := os.Pipe()
	require.NoError(t, err)
	defer output.Close()
	var processes []*testserver.Process
	for number := 1; number <= 2; number++ {
		cmd := command(t, server, "contend", number)
		cmd.Stdout = input
		process, err := testserver.Spawn(cmd)
		require.NoError(t, err)
		defer process.Kill()
		processes = append(processes, process)
	}
	input.Close()

	acknowledged, holder := map[volume.LSN]volume.PageIdx{}, 0
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var number int
		var idx volume.PageIdx
		var lsn volume.LSN
		var first bool
		_, err := fmt.Sscan(lines.Text(), &number, &idx, &lsn, &first)
		require.NoError(t, err, lines.Text())
		require.Zero(t, acknowledged[lsn], "LSN %d was acknowledged twice", lsn)
		if acknowledged[lsn] = idx; first && number != holder {
			if holder, takeovers = number, takeovers-1; takeovers < 0 {
				processes[0].Kill()
				processes[1].Kill()
			}
		}
	}
	require.Negative(t, takeovers)

	store, err := remote.Open(t.Context(), server.RemoteURL("volume"), remote.Options{})
	require.NoError(t, err)
	defer store.Close()
	w := &world{t, store}
	w.restored()
	r := w.replica(Options{NoFollow: true})
	defer r.close()
	jobs := map[string]bool{}
	for _, payload := range r.publishable() {
		jobs[payload] = true
	}
	for _, idx := range acknowledged {
		require.Equal(t, string(noise(0, idx, 100)), r.read(idx))
		require.True(t, jobs[fmt.Sprint(idx)])
	}
	t.Logf("%d commits were acknowledged in %d openings", len(acknowledged), len(r.Lineage()))
}

const (
	largePageBytes = 4096
	pagesPerMiB    = 1 << 20 / largePageBytes
)

// load writes p.number MiB in a scattered order, so that merges have to rewrite them.
func (p program) load() error {
	v, err := p.open(Options{})
	for commit := 0; commit < p.number && err == nil; commit++ {
		change := volume.Change{Base: v.Head(), Pages: map[volume.PageIdx][]byte{}}
		for i := range pagesPerMiB {
			idx := volume.PageIdx(i*p.number + commit)
			change.Pages[idx] = noise(0, idx, largePageBytes)
		}
		_, err = v.Commit(context.Background(), change)
	}
	if err != nil {
		return err
	}
	return errors.Join(v.Health(), v.Close())
}

// check restores what load wrote, and compares every byte.
func (p program) check() error {
	start := time.Now()
	v, err := p.open(Options{})
	if err != nil {
		return err
	}
	opened := time.Since(start)
	if err := v.Hydrate(context.Background()); err != nil {
		return err
	}
	fmt.Println("opened in", opened, "and hydrated in", time.Since(start))
	var next volume.PageIdx
	err = v.View(context.Background(), func(s *volume.Snapshot) error {
		for page, err := range s.Scan(0, volume.MaxPageIdx) {
			if err != nil || page.Idx != next || !bytes.Equal(page.Data, noise(0, next, largePageBytes)) {
				return errors.Join(fmt.Errorf("page %d differs", next), err)
			}
			next++
		}
		if int(next) != p.number*pagesPerMiB {
			return io.ErrUnexpectedEOF
		}
		return nil
	})
	return errors.Join(err, v.Close())
}

func TestLargeVolumeRoundTripsInBoundedMemory(t *testing.T) {
	bulky(t)
	mebibytes := 48
	if testserver.Torture() {
		mebibytes = 1024
	}
	server := testserver.MinIO(t)
	for _, role := range []string{"load", "check"} {
		start := time.Now()
		output, err := command(t, server, role, mebibytes).Output()
		require.NoError(t, err, "%s", output)
		t.Logf("%s took %s %s", role, time.Since(start), regexp.MustCompile(`opened.*`).Find(output))
		if peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(output); peak != nil && !raceDetector() {
			kibibytes, _ := strconv.Atoi(string(peak[1]))
			t.Logf("%s peaked at %d MiB", role, kibibytes>>10)
			require.Less(t, kibibytes>>10, 256)
		}
	}
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
