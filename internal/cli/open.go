package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// busVariable keeps a bus's password out of the process list.
const busVariable = "GRAFTBOX_BUS"

func isRemote(location string) bool { return strings.Contains(location, "://") }

// needDir does not quote the URL, which may hold a secret.
func needDir(location string) error {
	if isRemote(location) {
		return usagef("DIR must be a local directory, not a URL")
	}
	return nil
}

func remoteFlag(cmd *cobra.Command, url *string) {
	cmd.Flags().StringVar(url, "remote", "", "the directory's remote `URL`, if it has one")
}

func busFlag(cmd *cobra.Command, url *string) {
	cmd.Flags().StringVar(url, "bus", "", "the bus's `URL`, such as valkey://127.0.0.1:6379 (default $"+busVariable+")")
}

func busURL(flag string) string { return cmp.Or(flag, os.Getenv(busVariable)) }

// reading gives the options of a command that only reads a directory or a remote.
func reading(location string) graftbox.Options {
	opts := graftbox.Options{Dir: location, ReadOnly: true, NoControlSocket: true}
	if isRemote(location) {
		opts.Dir, opts.Remote, opts.NoFollow, opts.OnDemand = "", location, true, true
	}
	return opts
}

// writing gives the options of a command that commits to an existing volume and
// ends. It serves no socket, so that another such command waits its turn instead
// of being cut off halfway.
func writing(location, remoteURL string) (graftbox.Options, error) {
	opts := graftbox.Options{Dir: location, Remote: remoteURL, MustExist: true, OnDemand: true, ManualDrain: true, NoControlSocket: true}
	if isRemote(location) {
		if remoteURL != "" {
			return opts, usagef("--remote goes with a directory, and VOLUME is a remote already")
		}
		opts.Dir, opts.Remote = "", location
	}
	return opts, nil
}

// withBox opens a volume for the length of use. With no Dir it works in a temporary one.
func (a *app) withBox(ctx context.Context, opts graftbox.Options, use func(*graftbox.Box) error) error {
	return a.withVolume(ctx, opts, use, nil)
}

// withOperator is withBox, but asks the process that has the directory open, if there is one.
func (a *app) withOperator(ctx context.Context, opts graftbox.Options, use func(control.Operator) error) error {
	return a.withVolume(ctx, opts,
		func(box *graftbox.Box) error { return use(targetOf(box)) },
		func(client control.Client) error { return use(client) })
}

// withDatabase is withBox for the SQL commands, which a running application does not serve.
func (a *app) withDatabase(ctx context.Context, opts graftbox.Options, use func(*volume.Volume) error) error {
	return a.withVolume(ctx, opts, func(box *graftbox.Box) error { return use(box.Volume()) }, func(control.Client) error {
		return fmt.Errorf("an application has %s open: stop it first, or give its remote's URL to read from there", opts.Dir)
	})
}

func targetOf(box *graftbox.Box) control.Target {
	return control.Target{Volume: box.Volume(), Outbox: box.Outbox()}
}

// ask makes one request of a volume.
func (a *app) ask(ctx context.Context, opts graftbox.Options, request control.Request, emit func(control.Reply) error) error {
	return a.withOperator(ctx, opts, func(operator control.Operator) error { return operator.Do(ctx, request, emit) })
}

func (a *app) withVolume(ctx context.Context, opts graftbox.Options, own func(*graftbox.Box) error, visit func(control.Client) error) error {
	if opts.Dir == "" && opts.Remote != "" {
		scratch, err := os.MkdirTemp("", "graftbox-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch)
		opts.Dir = filepath.Join(scratch, "volume")
		return withoutScratch(a.withVolume(ctx, opts, own, nil), opts.Dir)
	}
	opts.Logger = cmp.Or(opts.Logger, a.logger())
	client := control.Client{Dir: opts.Dir}
	// An owner that is starting or stopping holds the lock and has no socket.
	for deadline, pauses := time.Now().Add(a.lockWait), pace.Retries(); ; {
		if visit != nil && opts.Dir != "" && client.Reachable(ctx) == nil {
			return visit(client)
		}
		box, err := graftbox.Open(ctx, opts)
		if err == nil {
			return errors.Join(own(box), box.Close())
		}
		if !errors.Is(err, volume.ErrLocked) || time.Now().After(deadline) || !pace.Sleep(ctx, pauses.NextBackOff()) {
			return explainRefusal(ctx, opts, err)
		}
	}
}

// withoutScratch keeps a directory that the user never named out of an error.
func withoutScratch(err error, dir string) error {
	if errors.Is(err, volume.ErrNoVolume) && strings.Contains(err.Error(), dir) {
		return fmt.Errorf("%w at that remote: check the bucket and the prefix", volume.ErrNoVolume)
	}
	return err
}

// explainRefusal names the flag or command for a directory that was opened without its remote.
func explainRefusal(ctx context.Context, opts graftbox.Options, err error) error {
	if opts.ReadOnly || opts.Remote != "" || opts.Detach || errors.Is(err, volume.ErrLocked) {
		return err
	}
	if status, statusErr := dirStatus(ctx, opts.Dir); statusErr == nil && status.HasRemote {
		return fmt.Errorf("%s has a remote, and commits made without it would not be replicated: give it with --remote URL, or run 'graftbox detach' to go on without one", opts.Dir)
	}
	return err
}

// dirStatus reads a directory that nobody has open.
func dirStatus(ctx context.Context, dir string) (volume.Status, error) {
	vol, err := volume.Open(ctx, volume.Options{Dir: dir, ReadOnly: true})
	if err != nil {
		return volume.Status{}, err
	}
	return vol.Status(), vol.Close()
}

func withStore(ctx context.Context, url string, use func(remote.Store) error) error {
	store, err := remote.Open(ctx, url, remote.Options{})
	if err != nil {
		return err
	}
	return errors.Join(use(store), store.Close())
}
