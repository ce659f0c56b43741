package rollup

import (
	"bytes"
	"context"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

var sampleNonce = record.Nonce([]byte("0123456789abcdef"))

// sampleLayer builds a layer with every kind of content, too small to be compressed.
func sampleLayer(t testing.TB, first, last record.LSN) (*layer, []byte) {
	run := record.AppendIntent(nil, &record.Intent{Payload: []byte("payload")}, 0)
	record.Stamp(run, record.OutboxBase, 7, 9)
	l, body, err := new(codec).build(t.Context(), destination{inline: true}, 0, func(b *builder) error {
		return b.add(&record.Delta{
			Pages: []record.Page{{Idx: 3, Data: []byte("three")}, {Idx: 4}, {Idx: 300, Deleted: true}, {Idx: record.MaxPageIdx, Data: []byte("last")}},
			Marks: []record.Mark{{Key: "gone", Deleted: true}, {Key: "key", Value: []byte("value"), Expires: 99}},
			Queues: []record.Queue{{
				Name: "jobs", Runs: []record.Run{{After: record.NoIntent, Last: record.OutboxBase, Data: run}},
				Tally: record.Tally{Top: record.OutboxBase, Ready: 1, Bytes: 39},
			}},
		})
	})
	require.NoError(t, err)
	l.first, l.last = first, last
	return l, body
}

// sampleObjects returns one of each stored form. None is large enough to be
// compressed, so their bytes do not depend on the zstd library.
func sampleObjects(t testing.TB) map[string][]byte {
	b := newBucket(remote.NewMemory())
	c, head := &b.codec, record.Head{LSN: 5, LastIntent: record.OutboxBase, Time: 7, Minted: 9}
	rollup, body := sampleLayer(t, 2, 5)
	whole := &layer{first: 1, last: 5, merged: true, markCount: 1, marks: []extent{{objectID{1, 2, sampleNonce}, 8, 20, 30, 0xfeed}}}
	return map[string][]byte{
		"claim":   c.encodeSlot(&slot{number: 3, kind: kindClaim, nonce: sampleNonce, time: 8, host: "host"}, nil),
		"rollup":  c.encodeSlot(&slot{number: 3, kind: kindRollup, nonce: sampleNonce, time: 8, base: 2, head: head, rollup: rollup}, body),
		"release": c.encodeSlot(&slot{number: 3, kind: kindRelease, nonce: sampleNonce, time: 8, base: 2, head: head}, nil),
		"checkpoint": c.encodeSlot(&slot{number: 3, kind: kindCheckpoint, nonce: sampleNonce, time: 8, base: 3, head: head, checkpoint: &checkpoint{
			group: branded.MustParse("VOL0KHTOWnGLuC"), lineage: record.Lineage{{Nonce: sampleNonce, Claim: 1, Start: 1, Local: true}},
			claims: []slotNumber{1}, retention: time.Hour, floors: []floor{{2, 6}}, sealed: objectID{slot: 1, seq: 3}, layers: []*layer{whole},
		}}, nil),
		"boundary":   c.encodePointer(300),
		"note":       c.encodeNote(note{claims: []record.Nonce{sampleNonce}, trusted: "s3://bucket/orders"}),
		"descriptor": b.newBase(3, []*layer{whole}).descriptor(),
	}
}

func TestEncodingsMatchTheGoldenFiles(t *testing.T) {
	for name, data := range sampleObjects(t) {
		golden.Equal(t, "bucket/v1/"+name, data)
	}
	require.Equal(t, "slots/fffffffffff/fff/fe", slotNumber(1).key())
	require.Equal(t, "segments/000000000000001a-0000000000000002-30313233343536373839616263646566", objectID{26, 2, sampleNonce}.key())
}

const goldenRemote = "bucket/v1/remote"

func writeGoldenRemote(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{Retention: NoRetention})
		a.put(1, strings.Repeat("compressed ", 100), job("first"))
		a.put(2, "overwritten")
		a.compact()
		a.close()
		a.open(Options{Retention: 100 * 365 * 24 * time.Hour}).put(2, "tail", job("second"))
		a.close()
		for key := range w.objects("") {
			golden.Equal(t, goldenRemote+"/"+key, w.object(key))
		}
	})
}

func TestGoldenRemoteOpensAndTakesCommits(t *testing.T) {
	if golden.Wanted(goldenRemote) {
		writeGoldenRemote(t)
	}
	store, err := remote.NewDirectory(golden.CopyDir(t, goldenRemote))
	require.NoError(t, err)
	w := &world{t, store}
	a := w.writer(Options{})
	require.Equal(t, strings.Repeat("compressed ", 100), a.read(1))
	require.Equal(t, "tail", a.read(2))
	require.Equal(t, []string{"first", "second"}, a.publishable())
	a.put(3, "new")
	a.compact()
	require.Equal(t, a.digest(), w.restored())
}

func TestNewerFormatIsRefusedAsSuch(t *testing.T) {
	simulate(t, func(w *world) {
		w.writer(Options{}).close()
		key := w.state().slot.key()
		data := w.object(key)
		data[12]++
		binary.LittleEndian.PutUint64(data, xxh3.Hash(data[8:]))
		w.setObject(key, data)
		err := w.node().tryOpen(Options{})
		require.ErrorContains(w, err, "upgrade graftbox")
		require.NotErrorIs(w, err, volume.ErrCorrupt)
	})
}

func TestBlockCannotExpandPastItsStatedSize(t *testing.T) {
	var c codec
	bomb := c.pack(nil, make([]byte, 32<<20))
	_, err := c.unpack(bomb, 1<<20)
	require.ErrorIs(t, err, volume.ErrCorrupt)
	require.True(t, plausibleBlock(uint64(len(bomb)), 32<<20))
	require.False(t, plausibleBlock(10, 32<<20))
}

// FuzzEnvelope covers what lies outside the checksum's protection: the
// envelope itself, the decompressor, and the keys of a listing.
func FuzzEnvelope(f *testing.F) {
	require.NoError(f, filepath.WalkDir(golden.Path("bucket/v1"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		f.Add(data)
		return err
	}))
	var c codec
	f.Add(c.seal(slotMagic, make([]byte, 5000)))
	f.Add([]byte(slotNumber(77).key()))
	f.Add([]byte(objectID{1, 2, sampleNonce}.key()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id, ok := parseKey(string(data)); ok {
			require.Equal(t, bytes.HasPrefix(data, []byte(slotPrefix)), id.seq == 0)
		}
		if end := sealedBytes(data); end <= int64(len(data)) {
			binary.LittleEndian.PutUint64(data, xxh3.Hash(data[8:end]))
		}
		if r, err := c.unseal(slotMagic, data); err == nil {
			require.Len(t, r.Rest(), int(binary.LittleEndian.Uint32(data[20:])))
		}
	})
}

// FuzzSlot reads all that a slot names, and gives the other decoders the same content.
func FuzzSlot(f *testing.F) {
	for _, data := range sampleObjects(f) {
		f.Add(data[envelopeBytes:sealedBytes(data)], data[sealedBytes(data):])
	}
	f.Fuzz(func(t *testing.T, header, body []byte) {
		b := newBucket(remote.NewMemory())
		c := &b.codec
		_, _ = c.decodePointer(c.seal(pointerMagic, header))
		_, _ = c.decodeNote(c.seal(noteMagic, header))
		_, _ = b.decodeBase(c.seal(descriptorMagic, header))

		data := append(c.seal(slotMagic, header), body...)
		s, err := c.decodeSlot(3, data)
		if err != nil {
			require.ErrorIs(t, err, volume.ErrCorrupt)
			return
		}
		again, err := c.decodeSlot(3, c.encodeSlot(s, nil))
		require.NoError(t, err)
		require.Equal(t, s, again)
		_, _ = stateBefore(s).next(s)
		if layers := s.layers(); len(layers) > 0 {
			require.NoError(t, b.create(context.Background(), objectID{slot: 3}, data))
			_, _ = flattening{bucket: b, layers: layers}.delta(t.Context(), s.head)
			_, _, _ = b.newBase(3, layers).Read(t.Context(), 3)
		}
	})
}

func FuzzPageIndex(f *testing.F) {
	l, body := sampleLayer(f, 1, 1)
	sample := l.tables[0]
	f.Add(body[sample.index.offset:sample.index.end()], uint64(sample.first), uint64(sample.last), uint16(sample.entries), uint32(sample.bytes))
	f.Fuzz(func(t *testing.T, raw []byte, first, last uint64, entries uint16, size uint32) {
		ref := table{first: record.PageIdx(first), last: record.PageIdx(last), entries: int64(entries), bytes: int64(size), index: extent{offset: 1 << 20}}
		index, err := decodeIndex(&ref, raw)
		if err != nil {
			require.ErrorIs(t, err, volume.ErrCorrupt)
			return
		}
		for at, entry := range index.entries {
			frame := index.frames[index.frameOf(at)]
			require.Equal(t, at, index.search(entry.idx))
			require.LessOrEqual(t, int(entry.offset+entry.size), frame.raw)
			require.True(t, frame.offset >= 0 && frame.raw <= maxFrameBytes)
		}
	})
}
