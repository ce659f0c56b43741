// Package commitlog is the log on disk: framing, append and sync, the log-head
// scan, and trimming. It does not know what a frame's payload means.
//
// The log is a chain of segment files. A segment is written in full once and
// then recycled, so an append changes no file metadata. One group of commits is
// one frame, which starts on a block boundary, so that a torn write cannot harm
// the frame before it.
//
// Invariants:
//   - A frame is durable before the next is written, so only the last can be torn.
//   - A frame's checksum covers its segment's random salt, its offset and the
//     checksum of the frame before. Neither what a recycled segment held before
//     nor a user's bytes can pass for a frame.
//   - A segment exists, durably, before the frame that points to it. A pointer
//     to a missing segment is therefore damage, and so is a bad frame with a good
//     one anywhere behind it.
//   - After a failed write, the log takes no more.
//
// One goroutine at a time may call Append or Close. Everything else is safe
// for concurrent use.
package commitlog
