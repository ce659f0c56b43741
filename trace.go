package graftbox

import (
	"context"

	"github.com/graftbox/graftbox/worker"
)

// Propagator carries a trace, or anything else in a context, from a commit to the
// handlers of its jobs. The headers are stored with the job, so they outlast a restart.
type Propagator interface {
	// Inject returns the headers to add to each intent of a commit made with ctx.
	// An intent's own headers win.
	Inject(ctx context.Context) map[string]string
	// Extract returns the context for a job's handler. It must descend from ctx.
	Extract(ctx context.Context, headers map[string]string) context.Context
}

// Traced returns a handler whose context continues the trace in each job's
// headers. [Box.Work] does this by itself; Traced is for worker.Run.
func Traced(p Propagator, handler worker.Handler) worker.Handler {
	if p == nil || handler == nil {
		return handler
	}
	return func(ctx context.Context, job worker.Job) error {
		return handler(p.Extract(ctx, job.Headers), job)
	}
}
