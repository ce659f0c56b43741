package sqlite_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

// randomStatement returns SQL that may well fail, as long as it fails on a file too.
func randomStatement(rng *rand.Rand) string {
	table, other := fmt.Sprint("t", rng.IntN(3)), fmt.Sprint("t", rng.IntN(3))
	savepoint, some := fmt.Sprint("s", rng.IntN(3)), fmt.Sprintf("id %% %d = %d", 2+rng.IntN(4), rng.IntN(2))
	number := rng.IntN(40)
	choices := []struct {
		weight int
		sql    string
	}{
		{8, `CREATE TABLE ` + table + `(id INTEGER PRIMARY KEY, body, n UNIQUE)`},
		{1, `DROP TABLE ` + table},
		{1, fmt.Sprintf(`ALTER TABLE %s ADD COLUMN c%d DEFAULT %[2]d`, table, number%3)},
		{1, fmt.Sprintf(`CREATE INDEX %s_body ON %[1]s(substr(body, -20))`, table)},
		{1, `DROP INDEX ` + table + `_body`},
		{3, fmt.Sprintf(`CREATE TRIGGER %s_job AFTER INSERT ON %[1]s WHEN new.id %% 3 = 0
			BEGIN INSERT INTO outbox(queue, payload) VALUES ('q', '%[1]s-' || new.id); END`, table)},
		{10, fmt.Sprintf(`INSERT OR %s INTO %s(n) VALUES (%d), (%d), (%d)`,
			[]string{"ABORT", "ABORT", "FAIL", "IGNORE", "REPLACE", "ROLLBACK"}[rng.IntN(6)], table, number, rng.IntN(40), rng.IntN(40))},
		{5, fill(table, 1+rng.IntN(60), rng.IntN(3000))},
		{2, fmt.Sprintf(`INSERT INTO %s(body) VALUES (CAST(printf('%%.*c', %d, 'z') AS BLOB))`, table, rng.IntN(400_000))},
		{1, fill(table, 4, 600_000) + `; DELETE FROM ` + table + ` WHERE length(body) > 500000`}, // spills the default cache
		{2, fmt.Sprintf(`INSERT INTO %s(body, n) SELECT body, n FROM %s ORDER BY id DESC LIMIT 20`, table, other)},
		{5, fmt.Sprintf(`UPDATE %s SET body = substr(body, %d) || id WHERE %s`, table, 1+number, some)},
		{4, `DELETE FROM ` + table + ` WHERE ` + some},
		{5, fmt.Sprintf(`INSERT INTO outbox(queue, payload) VALUES ('q', 'job-%d')`, rng.Int())},
		{4, `BEGIN`}, {6, `COMMIT`}, {3, `ROLLBACK`},
		{5, `SAVEPOINT ` + savepoint}, {3, `RELEASE ` + savepoint}, {6, `ROLLBACK TO ` + savepoint},
		{2, `VACUUM`}, {1, `PRAGMA incremental_vacuum(20)`}, {1, fmt.Sprint(`PRAGMA user_version = `, number)},
	}
	total := 0
	for _, choice := range choices {
		total += choice.weight
	}
	for pick := rng.IntN(total); ; choices = choices[1:] {
		if pick -= choices[0].weight; pick < 0 {
			return choices[0].sql
		}
	}
}

// trial runs the same SQL on a volume and on a file, where outbox is an ordinary table.
type trial struct {
	*testing.T
	rng         *rand.Rand
	disk        *vfs.MemFS
	bucket      remote.Store
	vol         *volume.Volume
	db, file    *sql.DB
	conn, model *sql.Conn
}

func (r *trial) open(disk *vfs.MemFS) {
	opts := inMemory(disk)
	opts.Shadow, opts.OnDemand = rollup.New(r.bucket, rollup.Options{Takeover: true}), r.rng.IntN(2) == 0
	r.disk, r.vol = disk, openVolume(r, opts)
	r.db = openDB(r, r.vol)
	r.conn = connect(r, r.db)
	if r.rng.IntN(2) == 0 {
		run(r, r.conn, `PRAGMA cache_size = 5`) // spills in most statements
	}
}

// contents describes a database briefly, without the model's own outbox.
func (r *trial) contents(q querier) string {
	all := ask(r, q, `SELECT sql, user_version FROM sqlite_schema, pragma_user_version WHERE tbl_name != 'outbox' ORDER BY name`)
	for i := range 3 {
		rows, err := tryAsk(q, fmt.Sprintf(`SELECT * FROM t%d ORDER BY id`, i))
		all += fmt.Sprintf("\n%x %v", xxh3.HashString(rows), err)
	}
	return all
}

func (r *trial) compareCommitted() {
	require.Equal(r, r.contents(r.file), r.contents(r.db))
	require.Equal(r, ask(r, r.file, `SELECT group_concat(payload, ' ' ORDER BY rowid) FROM outbox`), payloads(r, r.vol, "q"))
	requireIntact(r, r.db)
}

// lose cuts the power, in the middle of whatever is open, and at times loses the disk too.
func (r *trial) lose() {
	disk := r.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: r.rng.IntN(100), RNG: r.rng})
	if r.rng.IntN(2) == 0 {
		disk = vfs.NewCrashableMem()
	}
	_ = try(r.model, `ROLLBACK`) // if a transaction is open
	vol, db, conn := r.vol, r.db, r.conn
	r.open(disk)
	r.compareCommitted()
	conn.Close()
	db.Close()
	vol.Close()
}

func TestRandomSQLMatchesAFileThroughCrashesAndRestores(t *testing.T) {
	seeds := 6
	if testserver.Torture() {
		seeds = 200
	} else if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := &trial{T: t, rng: rand.New(rand.NewPCG(uint64(seed), 5)), bucket: remote.NewMemory()}
			layout := fmt.Sprintf(`PRAGMA page_size = %d; PRAGMA auto_vacuum = %d; PRAGMA user_version = 1;`, []int{4096, 1024, 16384}[seed%3], seed/2%3)
			r.file = openFile(t, filepath.Join(t.TempDir(), "model.db"), "synchronous(off)")
			r.model = connect(t, r.file)
			run(t, r.model, layout+`PRAGMA journal_mode = wal; CREATE TABLE outbox(queue, payload)`)
			r.open(vfs.NewCrashableMem())
			run(t, r.conn, layout)
			for step := range 300 {
				statement := randomStatement(r.rng)
				require.Equal(t, fmt.Sprint(try(r.model, statement)), fmt.Sprint(try(r.conn, statement)), "step %d: %s", step, statement)
				switch r.rng.IntN(40) {
				case 0:
					r.lose()
				case 1, 2:
					r.compareCommitted()
				case 3, 4, 5, 6:
					require.Equal(t, r.contents(r.model), r.contents(r.conn), "step %d", step)
				}
			}
			r.lose()
		})
	}
}
