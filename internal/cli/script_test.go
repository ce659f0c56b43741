package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/volume"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"graftbox":    func() { os.Exit(Main("v0.0.0-test")) },
		"application": application,
	})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Values[serversKey{}] = &servers{t: env.T().(testserver.T)}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"servers": serversCmd, "exits": exitsCmd, "eventually": eventuallyCmd, "capture": captureCmd,
			"fingerprint": fingerprintCmd, "flip": flipCmd, "owneronly": ownerOnlyCmd,
		},
	})
}

// application stands for a user's service: it holds a volume until it is interrupted.
func application() {
	opts := graftbox.Options{CommitTimeout: time.Minute}
	flag.StringVar(&opts.Dir, "dir", "", "")
	flag.StringVar(&opts.Remote, "remote", "", "")
	flag.StringVar(&opts.Bus, "bus", "", "")
	flag.DurationVar(&opts.StallAfter, "stall-after", time.Hour, "")
	local := flag.Bool("local", false, "")
	ballast := flag.String("ballast", "", "the disk is full while this file exists")
	flag.Parse()
	if *local {
		opts.Durability = volume.Local
	}
	if *ballast != "" {
		opts.Knobs = &knobs.Knobs{FS: fillableFS{disk.OS(), *ballast}}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	box, err := graftbox.Open(ctx, opts)
	if err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
	if err := box.Close(); err != nil {
		log.Print(err)
	}
}

type fillableFS struct {
	disk.FS
	ballast string
}

func (f fillableFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	usage := vfs.DiskUsage{TotalBytes: 100 << 30, AvailBytes: 50 << 30}
	if _, err := os.Stat(f.ballast); err == nil {
		usage.AvailBytes = 100 << 20
	}
	return usage, nil
}

type serversKey struct{}

type servers struct {
	t      testserver.T
	valkey *testserver.ValkeyServer
	minio  *testserver.S3Server
}

// servers start|flush-valkey|kill-valkey|start-valkey|kill-minio|start-minio. Start sets $REMOTE and $BUS.
func serversCmd(ts *testscript.TestScript, _ bool, args []string) {
	s := ts.Value(serversKey{}).(*servers)
	map[string]func(){
		"start": func() {
			s.valkey, s.minio = testserver.Valkey(s.t), testserver.MinIO(s.t)
			for _, setting := range s.minio.Env() {
				name, value, _ := strings.Cut(setting, "=")
				ts.Setenv(name, value)
			}
			ts.Setenv("REMOTE", s.minio.RemoteURL("orders"))
			ts.Setenv("BUS", s.valkey.URL)
		},
		"flush-valkey": func() { ts.Check(s.valkey.Client().FlushAll(context.Background()).Err()) },
		"kill-valkey":  func() { s.valkey.Kill() }, "start-valkey": func() { s.valkey.Start() },
		"kill-minio": func() { s.minio.Kill() }, "start-minio": func() { s.minio.Start() },
	}[args[0]]()
}

// exits STATUS PROGRAM ARGS...
func exitsCmd(ts *testscript.TestScript, _ bool, args []string) {
	exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...))
	if !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit status %s, got %v", args[0], exit)
	}
}

// eventually PATTERN PROGRAM ARGS... runs the program until its standard output matches.
func eventuallyCmd(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		_ = ts.Exec(args[1], args[2:]...)
		if pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("no match for %s", pattern)
		}
	}
}

// capture VARIABLE PATTERN takes the pattern's group from the last standard output.
func captureCmd(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

func walk(ts *testscript.TestScript, dirs []string, visit func(path string, info fs.FileInfo)) {
	for _, dir := range dirs {
		ts.Check(filepath.Walk(ts.MkAbs(dir), func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				visit(path, info)
			}
			return err
		}))
	}
}

// fingerprint DIR... prints every name under the directories, with a hash of each file.
func fingerprintCmd(ts *testscript.TestScript, _ bool, args []string) {
	walk(ts, args, func(path string, info fs.FileInfo) {
		var contents string
		if info.Mode().IsRegular() {
			contents = ts.ReadFile(path)
		}
		fmt.Fprintf(ts.Stdout(), "%s %x\n", path, sha256.Sum256([]byte(contents)))
	})
}

// flip DIR changes a bit in the middle of each file under it.
func flipCmd(ts *testscript.TestScript, _ bool, args []string) {
	walk(ts, args, func(path string, info fs.FileInfo) {
		if info.Mode().IsRegular() && info.Size() > 0 {
			contents := []byte(ts.ReadFile(path))
			contents[len(contents)/2] ^= 1
			ts.Check(os.WriteFile(path, contents, 0o600))
		}
	})
}

// owneronly PATH...
func ownerOnlyCmd(ts *testscript.TestScript, _ bool, args []string) {
	walk(ts, args, func(path string, info fs.FileInfo) {
		if info.Mode().Perm()&0o077 != 0 {
			ts.Fatalf("%s has mode %v", path, info.Mode())
		}
	})
}
