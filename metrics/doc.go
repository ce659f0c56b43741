// Package metrics reports a box to Prometheus.
//
// A scrape reads the box's status, and sends nothing to the bus or the bucket.
// Every series has the label group, so one registry takes any number of volumes.
// docs/configuration.md lists the series.
package metrics
