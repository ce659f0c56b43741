//go:build !race

package sqlite_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

func peakResidentMiB(t *testing.T) (peak int) {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(after, &peak)
	require.NoError(t, err)
	return peak >> 10
}

// It passes 1 GiB, where SQLite leaves a page unwritten for its locks.
func TestAGibibyteGoesInAndOutInBoundedMemory(t *testing.T) {
	if !testserver.Torture() {
		t.Skip("set GRAFTBOX_TORTURE=1 to run it")
	}
	dir := t.TempDir()
	source, exported := filepath.Join(dir, "source.db"), filepath.Join(dir, "out.db")
	file := openFile(t, source, "journal_mode(off)", "synchronous(off)")
	run(t, file, `CREATE TABLE blobs(id INTEGER PRIMARY KEY, body);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n WHERE i < 270000) INSERT INTO blobs(body) SELECT randomblob(4000) FROM n`)
	// Earlier tests in this process must not count towards the peak.
	debug.FreeOSMemory()
	require.NoError(t, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	vol := openVolume(t, volume.Options{Dir: filepath.Join(dir, "volume")})
	db := openDB(t, vol)
	timed := func(step string, fn func() error) error {
		start := time.Now()
		err := fn()
		peak := peakResidentMiB(t)
		t.Logf("%s took %v, and the peak resident size is %d MiB", step, time.Since(start).Round(time.Millisecond), peak)
		require.Less(t, peak, 400)
		return err
	}
	require.NoError(t, timed("import", func() error { return sqlite.Import(background, vol, source, nil) }))
	require.ErrorIs(t, timed("vacuum", func() error { return try(db, `VACUUM`) }), volume.ErrTooLarge)
	require.NoError(t, timed("export", func() error { return sqlite.Export(background, vol, exported, nil) }))
	requireIntact(t, db)

	info, err := os.Stat(exported)
	require.NoError(t, err)
	require.Greater(t, info.Size(), int64(1<<30))
	conn := connect(t, file)
	run(t, conn, `ATTACH ? AS exported`, exported)
	require.Equal(t, "270000", ask(t, conn, `SELECT count(*) FROM blobs a JOIN exported.blobs b USING (id) WHERE a.body = b.body`))
}
