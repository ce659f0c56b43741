package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox"
)

func TestASecondMachineGoesOnFromTheRemote(t *testing.T) {
	remote := "file://" + t.TempDir()
	var out strings.Builder
	for range 2 {
		require.NoError(t, run(t.Context(), graftbox.Options{Dir: t.TempDir(), Remote: remote}, &out))
	}
	require.Equal(t, `placed order 1
sent the receipt for order 1: two coffees
placed order 2
sent the receipt for order 2: two coffees
`, out.String())
}
