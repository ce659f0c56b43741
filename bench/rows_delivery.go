package main

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/testserver"
)

// A pipeline is a store that also takes its jobs to a handler.
type pipeline interface {
	store
	// work calls handle for each job until the trial ends. It comes before writer.
	work(handle func(payload []byte))
	// unsettled counts the jobs whose end is not yet recorded.
	unsettled() int
}

func deliveryRows() []row {
	return []row{{
		number: 7, name: "deliver", title: "Commit to handler to settled, 64 writers", headline: rate,
		method: "The writers commit one job at a time while a handler that does nothing works the queue, through a Valkey that persists nothing. " +
			"The clock stops when the last job is settled. The latency is from commit to handler, so it includes any backlog. " +
			"sqlite-relay has a group commit, and relays, reads, acknowledges and deletes 1,000 jobs at a time; it has no retries, leases or repair.",
		contenders: []contender{
			{name: subject, run: func(t *trial) { deliverAll(t, openBoxOnValkey(t)) }},
			{name: "sqlite-relay", run: func(t *trial) { deliverAll(t, openRelay(t, deliveryWriters)) }},
			{name: "river", run: func(t *trial) { deliverAll(t, openRiver(t, deliveryWriters)) }},
		},
		targets: []target{versus(rate, 25, "River", "river"), versus(rate, 2, "a batched SQLite outbox", "sqlite-relay")},
	}, {
		number: 8, name: "deliver-idle", title: "Commit to handler, idle", headline: p50,
		method: "One job at a time, with a pause of 5 ms after each is handled. The clock runs from before the commit to the start of the handler. " +
			"graftbox goes through Valkey, and as in-process through its own bus. floor is one bare disk write, one XADD and one waiting read.",
		contenders: []contender{
			{name: subject, run: func(t *trial) { deliverSingly(t, openBoxOnValkey(t)) }},
			{name: "in-process", run: func(t *trial) { deliverSingly(t, openBox(t, 1)) }, once: true},
			{name: "floor", run: func(t *trial) { deliverSingly(t, openFloor(t)) }},
			{name: "river", run: func(t *trial) { deliverSingly(t, openRiver(t, 1)) }},
		},
		targets: []target{versus(p50, 1.0/6, "River", "river")},
	}}
}

const deliveryWriters = 64

func openBoxOnValkey(t *trial) *boxStore {
	return t.open(graftbox.Options{Bus: testserver.Valkey(t).URL})
}

// A courier writes the time into each payload, and checks the jobs that arrive against those that were sent.
type courier struct {
	epoch   time.Time
	latency histogram
	// Each job adds its time to the balance when it is sent, and takes it off when it arrives.
	sent, arrived, balance atomic.Int64
}

func (c *courier) sender(p pipeline, seed int) func() error {
	w, data, commit := commits{batch: 1}.newWrite(), newSource(seed), p.writer()
	return func() error {
		var stamp [8]byte
		now := time.Since(c.epoch)
		binary.BigEndian.PutUint64(stamp[:], uint64(now))
		hex.Encode(data.text(w.payloads[0]), stamp[:])
		c.sent.Add(1)
		c.balance.Add(int64(now))
		return commit(w)
	}
}

func (c *courier) receive(payload []byte) (took time.Duration) {
	var stamp [8]byte
	if len(payload) == payloadBytes {
		_, _ = hex.Decode(stamp[:], payload[:2*len(stamp)]) // a bad stamp upsets the balance
	}
	sentAt := time.Duration(binary.BigEndian.Uint64(stamp[:]))
	c.balance.Add(-int64(sentAt))
	c.arrived.Add(1)
	return time.Since(c.epoch) - sentAt
}

func (c *courier) awaitSettled(t *trial, p pipeline) {
	t.await("the jobs to be settled", func() bool { return c.arrived.Load() >= c.sent.Load() && p.unsettled() == 0 })
	t.expect("jobs handled", int(c.arrived.Load()), int(c.sent.Load()))
	if c.balance.Load() != 0 {
		t.Fatalf("the jobs that were handled are not the ones that were committed")
	}
}

func deliverAll(t *trial, p pipeline) {
	c := &courier{epoch: time.Now()}
	var measuring atomic.Bool
	p.work(func(payload []byte) {
		if took := c.receive(payload); measuring.Load() {
			c.latency.add(took)
		}
	})
	senders := load{callers: deliveryWriters, caller: func(i int) func() error { return c.sender(p, i) }}.operations()
	deliver := func(length time.Duration) int {
		count := t.loop(senders, math.MaxInt, new(histogram), func() { time.Sleep(length) })
		c.awaitSettled(t, p)
		return count
	}
	deliver(t.Duration / warmUpShare)
	measuring.Store(true)
	var count int
	elapsed := t.measure(func() { count = deliver(3 * t.Duration) })
	t.Sample[rate] = float64(count) / elapsed.Seconds()
	t.recordLatency(&c.latency)
}

func deliverSingly(t *trial, p pipeline) {
	const pause, warmUpJobs = 5 * time.Millisecond, 10
	c, arrivals := &courier{epoch: time.Now()}, make(chan time.Duration, 1)
	p.work(func(payload []byte) { arrivals <- c.receive(payload) })
	send := c.sender(p, 0)
	deliver := func() (took time.Duration) {
		time.Sleep(pause)
		t.must(send())
		select {
		case took = <-arrivals:
		case <-time.After(time.Minute):
			t.Fatalf("a job did not reach its handler")
		}
		return took
	}
	for range warmUpJobs {
		deliver()
	}
	t.measure(func() {
		for start := time.Now(); time.Since(start) < t.Duration; {
			c.latency.add(deliver())
		}
	})
	t.recordLatency(&c.latency)
	c.awaitSettled(t, p)
}
