package busfault

import "github.com/graftbox/graftbox/branded"

// Faults is implemented by the bus that bus.NewMemory returns.
type Faults interface {
	// Fail makes every call return err, until it is called with nil.
	Fail(err error)
	// Forget empties the bus, like FLUSHALL.
	Forget()
	// Save takes a snapshot. Each call of rewind goes back to it.
	Save() (rewind func())
	// Lose drops one part of one lane.
	Lose(queue string, group branded.ID, part Part)
}

// Of returns the faults of an in-process bus, and panics for any other value.
func Of(bus any) Faults { return bus.(Faults) }

// Part is something that a lane can lose alone.
type Part string

// The parts of a lane.
const (
	Stream    Part = "stream"
	Entries   Part = "entries" // the older half of them, as by XTRIM
	Group     Part = "group"
	Consumers Part = "consumers" // with what they hold, as by XGROUP DELCONSUMER
	Listing   Part = "listing"
	Stamp     Part = "stamp"
	Reports   Part = "reports"
	Attempts  Part = "attempts"
	Delayed   Part = "delayed"
	Order     Part = "order"
)

// Parts lists every Part.
func Parts() []Part {
	return []Part{Stream, Entries, Group, Consumers, Listing, Stamp, Reports, Attempts, Delayed, Order}
}
