package remote

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var badURLs = map[string]string{
	"":                               "want s3://",
	"/backups/orders":                "want s3://",
	"gs://bucket/x":                  "want s3://",
	"s3://key:hunter2/x@bucket/x":    "want s3://",
	"s3://key:hunter2@bucket/x":      "AWS_ACCESS_KEY_ID",
	"s3:///x":                        "bucket's name",
	"s3://localhost:9000/bucket":     "?endpoint=",
	"s3://bucket/a/../b":             "different ways",
	"s3://bucket/a#b":                "%23",
	"s3://bucket/a%00":               "control character",
	"s3://bucket/x?secret=hunter2":   "unknown option",
	"s3://bucket/x?path-style=maybe": "true or false",
	"s3://b/x?region=a&region=b":     "twice",
	"s3://b/x?endpoint=host:9000":    "want an endpoint",
	"file://backups/orders":          "three slashes",
	"file:///backups?region=auto":    "no options",

	"s3://b/x?endpoint=http://me:hunter2@host": "AWS_ACCESS_KEY_ID",
}

func TestBadURLsNameTheRemedyAndNoSecret(t *testing.T) {
	for rawURL, want := range badURLs {
		_, err := parseLocation(rawURL)
		require.ErrorContains(t, err, want, rawURL)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func FuzzParseLocation(f *testing.F) {
	f.Add("s3://bucket/orders/?endpoint=http://127.0.0.1:1&region=auto&path-style=true")
	f.Add("file:///backups/orders")
	for rawURL := range badURLs {
		f.Add(rawURL)
	}
	f.Fuzz(func(t *testing.T, rawURL string) {
		where, err := parseLocation(rawURL)
		if err != nil {
			return
		}
		require.NotEqual(t, where.dir == "", where.bucket == "")
		require.NotContains(t, "/"+where.prefix, "/../")
		require.True(t, where.prefix == "" || strings.HasSuffix(where.prefix, "/"))
	})
}
