// Package committer drains a volume's intents onto a bus, and settles them from
// the workers' reports. Applications use it through package outbox.
//
// Each queue has a lane on the bus, and a goroutine of its own here, so a stalled
// queue stalls no other. That goroutine admits intents, collects reports and audits
// the lane. It knows exactly what the lane should hold. After any error or doubt it
// forgets that and attaches anew: it compares the lane with the log, adopts the lane
// if they agree, and rebuilds it if they do not.
//
// Invariants:
//
//   - Only fenced intents are admitted, in LSN order.
//   - Only a report with the right job id, or coverage, settles an intent.
//   - A report leaves the bus only after its settlement is fenced.
//   - Nothing that the bus says or forgets moves the settled frontier, and the
//     published frontier is a hint that no decision depends on.
//   - No timer lies between a commit and its admission while a worker is waiting.
//     A lane that has work in hand is filled on a timer, and commits do not wake it.
package committer
