package sqlite

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/volume"
)

func sampleHeader() header {
	h := header{importing: true, size: 3 << 30}
	copy(h.prefix[:], "SQLite format 3\x00")
	h.setField(changeCounterAt, 7)
	h.setField(schemaCookieAt, 2)
	return h
}

func TestHeaderMatchesItsGoldenFile(t *testing.T) {
	want := sampleHeader()
	got, err := decodeHeader(golden.Equal(t, "sqlite/header-v1.bin", want.append(nil)))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAFutureHeaderAsksForAnUpgrade(t *testing.T) {
	_, err := decodeHeader([]byte(headerMagic + "\x02 and anything else"))
	require.ErrorContains(t, err, "upgrade")
	require.NotErrorIs(t, err, volume.ErrCorrupt)
}

func FuzzDecodeHeader(f *testing.F) {
	h := sampleHeader()
	f.Add(h.append(nil))
	h.size = -1
	f.Add(h.append(nil))
	f.Add([]byte(headerMagic))
	f.Fuzz(func(t *testing.T, page []byte) {
		if h, err := decodeHeader(page); err == nil {
			require.Equal(t, page, h.append(nil))
			require.LessOrEqual(t, blockPage(blocksIn(h.size)), LastPage)
		}
	})
}
