package store

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/internal/record"
)

var sampleMeta = meta{
	State:   State{Head: record.Head{LSN: 9, LastIntent: record.OutboxBase, Time: 5, Minted: 6}, Base: []byte("base"), Hydrated: 77},
	sweptTo: "uk", lastFile: 4, files: map[fileID]fileUse{2: {size: 8192, live: 600}, 4: {size: 4096, live: 4096}},
}

func TestTheCheckpointHeaderMatchesItsGoldenFile(t *testing.T) {
	stored := golden.Equal(t, "checkpoint-header/v1.bin", sampleMeta.encode())
	decoded, err := decodeMeta(stored)
	require.NoError(t, err)
	require.Equal(t, sampleMeta, decoded)
	stored[0]++
	_, err = decodeMeta(stored)
	require.ErrorContains(t, err, "upgrade graftbox")
}

func FuzzDecodeCheckpoint(f *testing.F) {
	f.Add(sampleMeta.encode())
	f.Add(pointer{file: 1, offset: 4096, length: 600, sum: 7}.append(nil))
	f.Add(runKey("email", record.Span{After: record.NoIntent, Last: record.OutboxBase}))
	f.Fuzz(func(t *testing.T, b []byte) {
		if m, err := decodeMeta(b); err == nil {
			again, err := decodeMeta(m.encode())
			require.NoError(t, err)
			require.Equal(t, m, again)
		}
		if v, err := parseValue(b); err == nil {
			require.True(t, 0 <= v.pointer.length && v.pointer.length <= maxBodyBytes)
		}
		key := append([]byte{runPrefix}, b...)
		if queue, span, err := parseRunKey(key); err == nil {
			require.Equal(t, key, runKey(queue, span))
		}
	})
}
