package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox/volume"
)

const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// app is one run of the command.
type app struct {
	version string
	stdin   io.Reader
	stdout  io.Writer
	stderr  io.Writer
	out     *bufio.Writer // over stdout; it keeps the first error for Flush

	json     bool
	verbose  bool
	lockWait time.Duration

	// started tells a command's own failure from cobra's refusal of its arguments.
	started bool
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs the command that os.Args names, and returns the exit status.
func Main(version string) int {
	// The first signal asks for a clean stop, and a second one ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop)
	// A closed pipe becomes a write error, so that volumes are still closed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	a := &app{version: version, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	return a.main(ctx, os.Args[1:])
}

func (a *app) main(ctx context.Context, args []string) int {
	a.out = bufio.NewWriter(a.stdout)
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if flushErr := a.out.Flush(); errors.Is(flushErr, syscall.EPIPE) && (err == nil || errors.Is(err, flushErr)) {
		return exitOK // the reader has all that it wants
	} else if err == nil {
		err = flushErr
	}
	if err == nil {
		return exitOK
	}
	a.notef("graftbox: %v", err)
	if _, usage := errors.AsType[usageError](err); usage || !a.started {
		a.notef("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	}
	if hint := hintFor(err); hint != "" {
		a.notef("%s", hint)
	}
	return exitFailure
}

// hintFor puts in the command's terms the remedies that the library gives in Go's.
func hintFor(err error) string {
	switch {
	case errors.Is(err, volume.ErrDiverged):
		return "See what differs with 'graftbox diverged show DIR --remote URL'."
	case errors.Is(err, volume.ErrLocked):
		return "If a remote's writer is gone for good, run 'graftbox takeover DIR --remote URL'."
	}
	return ""
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "graftbox",
		Short: "Operate graftbox volumes and their jobs",
		Long: `Operate graftbox volumes and their jobs.

VOLUME is a directory, or a remote: s3://bucket/prefix or file:///path.
A directory that an application has open is reached through its control socket.`,
		Example: `  graftbox demo
  echo '{"queue":"email","payload":"hello"}' | graftbox enqueue data
  graftbox work data --queue email --until-empty -- cat
  graftbox status data`,
		Version:       a.buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print results as JSON")
	flags.BoolVar(&a.verbose, "verbose", false, "log recoveries and other events, not only warnings")
	flags.DurationVar(&a.lockWait, "wait", 3*time.Second, "how long to wait for a volume that is in use")
	root.AddCommand(
		a.demoCommand(), a.demoWriterCommand(), a.enqueueCommand(), a.workCommand(),
		a.statusCommand(), a.jobsCommand(), a.logCommand(), a.verifyCommand(),
		a.restoreCommand(), a.takeoverCommand(), a.detachCommand(), a.divergedCommand(),
		a.sqlCommand(), a.importCommand(), a.exportCommand(), a.versionCommand(),
	)
	return root
}

// runs adapts a command's body to cobra.
func (a *app) runs(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a.started = true
		return body(cmd.Context(), args)
	}
}

// takes checks the number of arguments, and shows the usage line if it is wrong. A negative most sets no limit.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("wrong number of arguments (%d); usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}

func (a *app) logger() *slog.Logger {
	level := slog.LevelWarn
	if a.verbose {
		level = slog.LevelInfo
	}
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
}
