// Package outboxtest lets an application's tests assert what was and was not
// enqueued, and run it, with no bus, no worker and no sleeping.
//
// The helpers read and settle a volume's intents directly, so they see a commit as
// soon as it has returned. They see only unsettled intents: do not run a worker on
// the same queue meanwhile.
package outboxtest
