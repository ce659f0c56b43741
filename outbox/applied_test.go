package outbox

import (
	"testing"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/volume"
	"github.com/stretchr/testify/require"
)

var someApplied = Applied{Version: branded.MustParse("VER0KHTOWnGLuC"), LSN: volume.OutboxBase + 17}

func TestTheAppliedMemoryMatchesItsGoldenFiles(t *testing.T) {
	decoded, err := decodeApplied(golden.Equal(t, "applied/v1.bin", someApplied.encode()))
	require.NoError(t, err)
	require.Equal(t, someApplied, decoded)
	keys := appliedKey("email", "a/name") + "\n" + eventKey("email", branded.MustParse("VOL0KHTOWnGLuC"), branded.MustParse("JOB0NgWEfAEJfs")) + "\n"
	golden.Equal(t, "applied/v1-keys.txt", []byte(keys))
}

func FuzzApplied(f *testing.F) {
	f.Add(someApplied.encode())
	f.Add([]byte{2})
	f.Fuzz(func(t *testing.T, b []byte) {
		if applied, err := decodeApplied(b); err != nil {
			require.ErrorIs(t, err, volume.ErrCorrupt)
		} else {
			require.Equal(t, b, applied.encode())
		}
	})
}
