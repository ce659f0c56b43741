// Package knobs holds the settings that only this module's tests may turn.
package knobs
