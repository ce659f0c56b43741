package bus

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/stretchr/testify/require"
)

func TestWhatValkeyHoldsMatchesTheGoldenFile(t *testing.T) {
	server, ctx := testserver.Valkey(t), t.Context()
	b, err := Open(server.URL)
	require.NoError(t, err)
	defer b.Close()
	lane, stamp := Lane{"email", branded.MustParse("VOL0KHTOWnGLuC")}, Stamp{3, record.Nonce{1, 2, 15: 255}}
	at, job := time.Unix(0, 1798761600123456789), branded.MustParse("JOB0NgWEfAEJfs")
	entries := make([]Entry, 5)
	for i := range entries {
		entries[i] = Entry{LSN: record.OutboxBase + LSN(i), Job: job, RecordedAt: at}
	}
	entries[2].Name, entries[3].Name = "ada", "ada"
	entries[2].Version, entries[2].Key, entries[2].NotBefore = branded.MustParse("VER0KHTOWnGLuC"), "order-1", at
	entries[2].Payload, entries[2].Headers = []byte("hello"), map[string]string{"b": "2", "a": "1"}
	require.NoError(t, b.Rebuild(ctx, lane, stamp))
	_, err = b.Admit(ctx, lane, stamp, 0, entries)
	require.NoError(t, err)
	c := b.Join(Membership{Queue: "email", Name: "a", Ordered: true})
	defer c.Close()
	_, err = c.Read(ctx, 5)
	require.NoError(t, err)
	require.NoError(t, c.Finish(ctx, lane.Group, []Result{
		{Ref: Ref{entries[0].LSN, job}},
		{Ref: Ref{entries[1].LSN, job}, Outcome: Dead, Attempts: 25, Reason: "no such user"},
		{Ref: Ref{entries[2].LSN, job}, Outcome: Delay, Attempts: 2, After: time.Hour},
	}))

	var dump strings.Builder
	client := server.Client()
	for _, command := range [][]any{
		{"SMEMBERS", "gb:{email}:lanes"},
		{"GET", lane.StampKey()},
		{"XRANGE", lane.streamKey(), "-", "+"},
		{"LRANGE", lane.key("reports"), 0, -1},
		{"HGETALL", lane.key("attempts")},
		{"ZRANGE", lane.key("delayed"), 0, -1},
		{"ZRANGE", lane.key("order"), 0, -1},
	} {
		reply, err := client.Do(ctx, command...).Result()
		require.NoError(t, err)
		fmt.Fprintf(&dump, "%v\n%q\n", command, reply)
	}
	require.EqualValues(t, 7, client.DBSize(ctx).Val())
	golden.Equal(t, "bus/v1.txt", []byte(dump.String()))
}

// FuzzDecoders gives the same text to everything that reads the bus, or a URL.
func FuzzDecoders(f *testing.F) {
	for _, seed := range []string{
		"done 281474976710656 JOB0NgWEfAEJfs 281474976710657 JOB0KHTOWnGLuC",
		"dead 281474976710656 JOB0NgWEfAEJfs 25 no such user",
		"dead 1 JOB -1",
		"281474976710656-0,job,JOB0NgWEfAEJfs,at,5,payload,x,attempts,2,h:a,b,version,VER0KHTOWnGLuC",
		"7-1,job",
		Stamp{9, record.Nonce{7}}.String(),
		"valkeys+cluster://u:p@127.0.0.1:1/0?addr=127.0.0.1:2&ca_file=x",
		"redis://127.0.0.1?master_name=m",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkReports(t, text)
		checkEntry(t, strings.Split(text, ","))
		if stamp, ok := parseStamp(text); ok {
			require.Equal(t, text, stamp.String())
		}
		if target, err := parseTarget(text); err == nil {
			require.True(t, strings.HasPrefix(target.url, "redis"))
			require.NotContains(t, target.address, "@")
		}
	})
}

func checkReports(t *testing.T, batch string) {
	for _, report := range appendReports(nil, batch) {
		result := Result{Ref: report.Ref, Attempts: report.Attempts, Reason: report.Reason}
		if report.Dead {
			result.Outcome = Dead
		}
		require.GreaterOrEqual(t, report.LSN, LSN(record.OutboxBase))
		require.Equal(t, []Report{report}, appendReports(nil, result.report()))
	}
}

func checkEntry(t *testing.T, idAndFields []string) {
	id, fields := idAndFields[0], []any{}
	for _, field := range idAndFields[1:] {
		fields = append(fields, field)
	}
	for _, d := range appendDeliveries(nil, branded.ID{}, []any{[]any{id, fields}, []any{id, nil}, id, nil}) {
		require.False(t, d.Job.IsZero())
		require.Positive(t, d.Attempt)
	}
}
