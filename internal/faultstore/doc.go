// Package faultstore wraps a remote.Store so that a test can watch, delay,
// fail, repeat and cut short its requests. It works under testing/synctest.
package faultstore
