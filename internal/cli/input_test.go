package cli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/volume"
)

func parseAll(text string) (intents []volume.Intent, err error) {
	err = readBatches(strings.NewReader(text), "", func(batch lineBatch) bool {
		intents = append(intents, batch.intents...)
		return true
	})
	return intents, err
}

func TestHowAFileWasSavedChangesNothing(t *testing.T) {
	first, second := `{"queue":"q","payload":"Zoë\n"}`, `{"payload": [1.0, {"a":1,"a":2}], "name":null, "queue":"q"}`
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + "\r\n" + second)
	require.NoError(t, err)
	for _, text := range []string{first + "\n" + second + "\n", "\ufeff" + first + "\r\n\r\n \t\r\n\ufeff" + second, wide} {
		intents, err := parseAll(text)
		require.NoError(t, err)
		require.Equal(t, []volume.Intent{{Queue: "q", Payload: []byte("Zoë\n")}, {Queue: "q", Payload: []byte(`[1.0, {"a":1,"a":2}]`)}}, intents)
	}
}

func TestTimesNeedAZoneInAnyUsualSpelling(t *testing.T) {
	for _, text := range []string{"2030-01-02T03:04:05Z", "2030-01-02t03:04:05.000z", "2030-01-02T04:04:05+0100", "2030-01-02 05:04:05+02"} {
		got, err := parseTime(text)
		require.NoError(t, err)
		require.Equal(t, time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), got.UTC())
	}
	now := time.Now()
	target, err := parseTarget("20m", now)
	require.NoError(t, err)
	require.Equal(t, now.Add(-20*time.Minute), target.Time)
}

func TestABadLineIsNamedWithItsCause(t *testing.T) {
	for cause, line := range map[string]string{
		`unknown field "Queue"`:   `{"Queue":"q"}`,
		`given twice`:             `{"queue":"q","queue":"r"}`,
		`no "queue"`:              `{"payload":1}`,
		`queue name`:              `{"queue":"a b"}`,
		`want a string`:           `{"queue":"q","key":7}`,
		`object of strings`:       `{"queue":"q","headers":{"a":1}}`,
		`with a zone`:             `{"queue":"q","not_before":"2030-01-02 03:04:05"}`,
		`not a branded id`:        `{"queue":"q","name":"n","version":"7"}`,
		`either payload`:          `{"queue":"q","payload":"","payload_base64":"/w=="}`,
		`invalid UTF-8`:           "{\"queue\":\"q\",\"payload\":\"\xe9\"}",
		`ends before its object`:  `{"queue":"q",`,
		`follows the object`:      `{"queue":"q"},`,
		`want one JSON object`:    `[{"queue":"q"}]`,
		`too large`:               `{"queue":"q","payload":"` + strings.Repeat("x", volume.MaxPayloadBytes+1) + `"}`,
		`longer than 8.0 MiB; pu`: strings.Repeat("x", maxLineBytes+1),
	} {
		intents, err := parseAll("{\"queue\":\"q\"}\n\n" + line + "\n{\"queue\":\"q\"}")
		require.ErrorContains(t, err, "line 3: ", cause)
		require.ErrorContains(t, err, cause)
		require.Len(t, intents, 1)
	}
}

func FuzzLines(f *testing.F) {
	f.Add(`{"queue":"q","payload":{"a":1},"name":"n","version":"USR0KHTOWnGLuC","headers":{"h":"v"},"not_before":"2030-01-02T03:04:05Z"}`)
	f.Fuzz(func(t *testing.T, text string) {
		intents, _ := parseAll(text)
		for _, intent := range intents {
			require.NoError(t, intent.Check())
		}
	})
}

// lineAtATime gives each line in a read of its own, which makes it a batch.
func lineAtATime(lines int) io.Reader {
	readers := make([]io.Reader, lines)
	for i := range readers {
		readers[i] = strings.NewReader("{\"queue\":\"q\"}\n")
	}
	return io.MultiReader(readers...)
}

func TestALoadSaysWhichLinesMayStillLand(t *testing.T) {
	var total loaded
	submitted, fourth := 0, make(chan struct{})
	err := total.load(t.Context(), lineAtATime(100), "", func(context.Context, []volume.Intent) (func() (control.Enqueued, error), bool) {
		submitted++
		if submitted == 4 {
			close(fourth)
		}
		if submitted <= 2 {
			return func() (control.Enqueued, error) { return control.Enqueued{Jobs: 1}, nil }, true
		}
		return func() (control.Enqueued, error) {
			<-fourth
			return control.Enqueued{}, volume.ErrOutcomeUnknown
		}, true
	})
	require.ErrorIs(t, err, volume.ErrOutcomeUnknown)
	require.Less(t, submitted, 100)
	require.Equal(t, loaded{Enqueued: control.Enqueued{Jobs: 2}, CommittedLine: 2, UnknownLine: submitted}, total)
}

func TestASlowProducersJobsAreNotHeldBack(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	blocked, producer := io.Pipe()
	defer producer.Close()
	var total loaded
	err := total.load(ctx, io.MultiReader(lineAtATime(1), blocked), "", func(context.Context, []volume.Intent) (func() (control.Enqueued, error), bool) {
		interrupt()
		return func() (control.Enqueued, error) { return control.Enqueued{Jobs: 1}, nil }, true
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 1, total.CommittedLine)
}

func TestAMillionLinesLoadInBoundedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the race detector")
	}
	vol, err := volume.Open(t.Context(), volume.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	defer vol.Close()
	thousand := strings.Repeat(`{"queue":"q","payload":"`+strings.Repeat("x", 200)+"\"}\n", 1000)
	readers, peak := make([]io.Reader, 1000), uint64(0)
	for i := range readers {
		if readers[i] = strings.NewReader(thousand); i%100 == 99 {
			readers[i] = readHook{readers[i], func() {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				peak = max(peak, stats.HeapAlloc)
			}}
		}
	}
	var total loaded
	require.NoError(t, total.load(t.Context(), io.MultiReader(readers...), "", submitTo(vol)))
	require.EqualValues(t, 1_000_000, vol.Queue("q").Ready)
	require.Less(t, peak, uint64(150<<20), "the input is 216 MiB")
}

func split(script string) (statements []string, err error) {
	for s := (splitter{input: bufio.NewReader(strings.NewReader(script))}); ; {
		statement, _, err := s.next()
		if errors.Is(err, io.EOF) {
			return statements, nil
		} else if err != nil {
			return statements, err
		}
		statements = append(statements, statement)
	}
}

func TestAScriptSplitsWhereSQLiteWould(t *testing.T) {
	want := []string{
		`SELECT 'a;''b', "c;", [d;], 1-2/3 /*/;*/;`,
		"create /**/ temp trigger t AFTER INSERT ON x BEGIN SELECT CASE WHEN 1 THEN 2 END; SELECT 1; -- ;\n end;",
		"SELECT 'no end",
	}
	got, err := split("-- first; \r\n;;" + strings.Join(want, "\n"))
	require.NoError(t, err)
	require.Equal(t, want, got)

	for cause, script := range map[string]string{"NUL": "DELETE FROM t\x00 WHERE 0;", "carriage return": "-- note\rSELECT 1;\r"} {
		got, err := split(script)
		require.ErrorContains(t, err, cause)
		require.Empty(t, got)
	}
}
