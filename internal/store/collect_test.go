package store

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/record"
)

func TestABatchThatFailedAndMayLandKeepsItsBodyFile(t *testing.T) {
	var failOnce atomic.Bool
	fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") && failOnce.Swap(false) {
			return syscall.EIO
		}
		return nil
	}))
	cache := NewCache(1 << 20)
	defer cache.Close()
	collected := make(chan struct{}) // holds back the Close that follows a failure
	opts := Options{FS: fs, Dir: "/volume", Cache: cache, FileBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler), OnFailure: func(error) { <-collected }}
	s, err := Create(opts)
	require.NoError(t, err)
	_, err = s.Write(setAPage)
	require.NoError(t, err)
	_, err = s.Collect()
	require.NoError(t, err)

	failOnce.Store(true)
	_, err = s.Write(func(b *Batch) { b.SetPage(record.Page{Idx: 2, Data: make([]byte, 2*maxInlineBytes)}) })
	require.ErrorIs(t, err, syscall.EIO)
	_, err = s.Collect()
	close(collected)
	assert.ErrorIs(t, err, syscall.EIO)
	require.NoError(t, s.Close())

	_, err = fs.Stat(s.bodies.path(1))
	require.NoError(t, err)
	s, err = Open(opts)
	require.NoError(t, err)
	require.NoError(t, s.Close())
}
