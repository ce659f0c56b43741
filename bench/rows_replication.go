package main

import (
	"bytes"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/testserver"
)

const requestsPerCommit metric = "requests_per_commit"

const replicationLength = 2

func replicationRows() []row {
	rows := []row{{
		number: 9, name: "replicate-1", title: "Replicated commit, 15 ms PUT, 1 writer", headline: p50,
		method: "MinIO stands behind a proxy that holds each PUT for 15 ms and counts all requests, those for merges and checkpoints too. " +
			"Each commit holds one job and returns once the bucket has it; Litestream's callers use SyncAndWait. bare-put writes 200 bytes with If-None-Match.",
		contenders: []contender{
			replicating(subject, openReplicatedBox, 1), barePut("bare-put", 1), replicating("litestream", openReplicatedSQLite, 1).firstRoundOnly(),
		},
		// A commit takes one request. The margin is for upkeep, which the proxy cannot tell from commits.
		targets: []target{versus(p50, 1.15, "the bare PUT", "bare-put"), limit(requestsPerCommit, 1.05)},
	}}
	for _, writers := range []int{64, 512} {
		r := row{
			number: 10, name: fmt.Sprint("replicate-", writers), title: fmt.Sprintf("Replicated commits, 15 ms PUT, %d writers", writers), headline: rate,
			method:     "As with one writer. The ceiling is the rate of bare PUTs, one after another, times the number of writers.",
			contenders: []contender{replicating(subject, openReplicatedBox, writers), barePut("ceiling", writers)},
			targets:    []target{versus(rate, 0.75, "writers ÷ PUT time", "ceiling")},
		}
		if writers == 64 { // with more, Litestream takes many seconds to serve each writer once
			r.contenders = append(r.contenders, replicating("litestream", openReplicatedSQLite, writers).firstRoundOnly())
		}
		rows = append(rows, r)
	}
	return rows
}

func openReplicatedBox(t *trial, b *bucket) store {
	return t.open(graftbox.Options{Remote: b.volumeURL()})
}

func openReplicatedSQLite(t *trial, b *bucket) store { return openLitestream(t, b).start() }

func replicating(name string, open func(*trial, *bucket) store, writers int) contender {
	return contender{name: name, run: func(t *trial) {
		b := startDistantBucket(t)
		s := open(t, b)
		b.requests.Store(0)
		commits{writers: writers, batch: 1, length: replicationLength}.run(t, requestCounter{s, t, b})
	}}
}

// requestCounter notes the requests that were made until the writers stopped.
type requestCounter struct {
	store
	t      *trial
	bucket *bucket
}

func (c requestCounter) jobs() int {
	requests := c.bucket.requests.Load()
	jobs := c.store.jobs()
	c.t.Sample[requestsPerCommit] = float64(requests) / float64(max(jobs, 1))
	return jobs
}

// barePut writes one small object after another. Its rate is what so many writers would reach if each PUT served them all.
func barePut(name string, writers int) contender {
	return contender{name: name, run: func(t *trial) {
		b := startDistantBucket(t)
		client, data, body, slot := b.client(), newSource(0), make([]byte, 200), 0
		count := t.drive(load{callers: 1, caller: func(int) func() error {
			return func() error {
				slot++
				_, err := client.PutObject(t.ctx, &s3.PutObjectInput{
					Bucket: aws.String(testserver.Bucket), Key: aws.String(fmt.Sprint("bare/", slot)),
					IfNoneMatch: aws.String("*"), Body: bytes.NewReader(data.text(body)),
				})
				return err
			}
		}})
		t.Sample[rate] *= float64(writers)
		objects, _, err := b.usage(t.ctx)
		t.must(err)
		t.expect("objects", objects, count)
	}}
}
