package branded

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestKnownIDsSpellTheirNumbers(t *testing.T) {
	for text, want := range map[string]uint64{
		"USR0KHTOWnGLuC": 274557032793636864,
		"USR0NgWEfAEJfs": 320636799581945856,
		"AAA00000000000": 0,
		"ZZZAzL8n0Y58m7": MaxSnowflake,
	} {
		id, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, want, id.Snowflake())
		require.Equal(t, text, id.String())
		require.False(t, id.IsZero())
	}
}

func TestInvalidTextIsRefused(t *testing.T) {
	for _, text := range []string{"", "orders", "USRzzzzzzzzzzz", "ZZZAzL8n0Y58m8", "usr0KHTOWnGLuC", "USR0KHTOWnGLu-", "USR0KHTOWnGLuCC", "US10KHTOWnGLuC"} {
		_, err := Parse(text)
		require.ErrorIs(t, err, ErrInvalid, text)
	}
	_, err := Mint("job")
	require.ErrorIs(t, err, ErrInvalid)
}

func TestNewerIgnoresTheBrand(t *testing.T) {
	older, newer := MustParse("ZZZ0KHTOWnGLuC"), MustParse("AAA0NgWEfAEJfs")
	require.True(t, newer.NewerThan(older))
	require.False(t, older.NewerThan(newer))
	require.Zero(t, older.Compare(MustParse("AAA0KHTOWnGLuC")))
}

func TestMintedIDsRiseWhenTheClockStepsBack(t *testing.T) {
	m, now := NewMinter(), time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	last, err := m.Mint("JOB", now)
	require.NoError(t, err)
	require.Equal(t, now, last.Time())
	for i := range 10_000 {
		id, err := m.Mint("JOB", now.Add(-time.Duration(i)*time.Hour))
		require.NoError(t, err)
		require.True(t, id.NewerThan(last))
		last = id
	}
}

func TestIDsAreJSONStrings(t *testing.T) {
	ids := []ID{MustParse("USR0KHTOWnGLuC"), {}}
	text, err := json.Marshal(ids)
	require.NoError(t, err)
	require.JSONEq(t, `["USR0KHTOWnGLuC",""]`, string(text))
	var back []ID
	require.NoError(t, json.Unmarshal(text, &back))
	require.Equal(t, ids, back)
}

func FuzzParse(f *testing.F) {
	f.Add("USR0KHTOWnGLuC")
	f.Add("USRzzzzzzzzzzz")
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := Parse(text); err == nil {
			require.Equal(t, text, id.String())
		}
	})
}
