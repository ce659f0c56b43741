// Package graftbox is an embedded storage engine whose commit log is also its
// outbox. An application writes its data, and the jobs that follow from it, in
// one commit. The commit is replicated to an S3 bucket behind a fence, and the
// jobs reach their workers at least once.
//
// [Open] joins the parts from URLs, and this package has no logic beyond that.
// [Box.Volume] reads and commits, [Box.Outbox] has the verbs for jobs, and
// [Box.Work] runs a handler. The errors that callers act on are in package volume.
//
// A Box is safe for concurrent use. It logs nothing unless it is given a logger,
// and after Close it has no goroutine left.
package graftbox
