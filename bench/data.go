package main

import (
	"encoding/binary"
	"math/rand/v2"
)

const (
	payloadBytes = 50
	pageBytes    = 4 << 10
	queueName    = "jobs"
)

// A source makes data. Nothing that it makes repeats, so a compressor with a
// long memory gains nothing that one with a short memory does not.
type source struct{ rand.PCG }

func newSource(seed int) *source { return &source{*rand.NewPCG(uint64(seed), 1)} }

func (s *source) intN(n int) int { return int(s.Uint64() % uint64(n)) }

// noise fills b with bytes that do not compress.
func (s *source) noise(b []byte) []byte { return s.fill(b, ^uint64(0), 0) }

// text fills b with 32 different characters, none of which JSON or SQL escapes.
func (s *source) text(b []byte) []byte { return s.fill(b, 0x1f1f1f1f1f1f1f1f, 0x5f5f5f5f5f5f5f5f) }

func (s *source) fill(b []byte, mask, offset uint64) []byte {
	rest := b
	for ; len(rest) >= 8; rest = rest[8:] {
		binary.LittleEndian.PutUint64(rest, s.Uint64()&mask+offset)
	}
	var tail [8]byte
	binary.LittleEndian.PutUint64(tail[:], s.Uint64()&mask+offset)
	copy(rest, tail[:])
	return b
}

// A filler writes the contents that page idx always has, so that a reader can check them.
type filler func(page []byte, idx int) []byte

func noisePage(page []byte, idx int) []byte {
	binary.LittleEndian.PutUint64(newSource(idx).noise(page), uint64(idx))
	return page
}

// halfTextPage compresses about as well as a database does: it is half text and half zeros.
func halfTextPage(page []byte, idx int) []byte {
	newSource(idx).text(page[:len(page)/2])
	clear(page[len(page)/2:])
	return page
}
