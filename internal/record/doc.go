// Package record is the vocabulary that the log, the local store and the bucket
// share: sequence numbers, the [Delta] that one or many commits make, and their
// binary forms.
//
// A Delta says what changed without reference to the state that it changed, so
// applying one needs no I/O, and consecutive ones merge into one. Decoders check
// every length against their input before they allocate, and what they return
// may alias that input. The package does no I/O and keeps no state.
package record
