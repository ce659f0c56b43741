package rollup

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
)

// activity is something that a shadow keeps trying in the background.
type activity int

const (
	uploading activity = iota
	following
	merging
	cleaning
	activities
)

func (a activity) String() string {
	return [activities]string{"upload", "polling", "merge", "clean-up"}[a]
}

// health remembers each activity's last outcome, and logs only when that changes.
type health struct {
	logger *slog.Logger
	mu     sync.Mutex
	errs   [activities]error
}

func (h *health) report(a activity, err error) {
	h.mu.Lock()
	before := h.errs[a]
	h.errs[a] = err
	h.mu.Unlock()
	if err != nil && before == nil {
		h.logger.Warn("replication is failing", slog.String("activity", a.String()), slog.Any("error", err))
	} else if err == nil && before != nil {
		h.logger.Info("replication works again", slog.String("activity", a.String()))
	}
}

// all joins the errors of the activities that are failing.
func (h *health) all() error {
	var errs []error
	for a := range activities {
		if err := h.err(a); err != nil {
			errs = append(errs, fmt.Errorf("the remote's %s is failing: %w", a, err))
		}
	}
	return errors.Join(errs...)
}

func (h *health) err(a activity) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.errs[a]
}
