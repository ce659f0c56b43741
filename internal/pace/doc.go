// Package pace has the small tools with which background loops wait.
package pace
