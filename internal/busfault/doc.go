// Package busfault lets tests do to the in-process bus what happens to Valkey.
package busfault
