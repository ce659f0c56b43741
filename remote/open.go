package remote

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Options are the settings of Open.
type Options struct {
	// Clients shares connections with other stores. If nil, the store has its own.
	Clients *Clients
}

// Open returns the store that a URL names, without contacting it:
//
//	s3://bucket/prefix[?endpoint=URL&region=NAME&path-style=true]
//	file:///absolute/path
//
// Credentials, and whatever the URL leaves out, come from the standard AWS environment.
func Open(ctx context.Context, rawURL string, options Options) (Store, error) {
	where, err := parseLocation(rawURL)
	if err != nil {
		return nil, fmt.Errorf("remote URL: %w", err)
	}
	if where.dir != "" {
		return NewDirectory(where.dir)
	}
	store := &s3Store{bucket: where.bucket, prefix: where.prefix}
	clients := options.Clients
	if clients == nil {
		clients = &Clients{}
		store.private = clients
	}
	if store.api, err = clients.s3(ctx, where.settings); err != nil {
		return nil, err
	}
	return store, nil
}

// location is a parsed remote URL: a directory, or else a bucket.
type location struct {
	dir            string
	bucket, prefix string
	settings       s3Settings
}

var errCredentialsInURL = errors.New("credentials do not belong in it; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")

// parseLocation never quotes the URL or a value in it, which may hold a secret.
func parseLocation(rawURL string) (location, error) {
	u, err := url.Parse(rawURL)
	switch {
	case err != nil, u.Opaque != "", u.Scheme != "s3" && u.Scheme != "file":
		return location{}, errors.New("want s3://bucket/prefix or file:///absolute/path")
	case u.User != nil:
		return location{}, errCredentialsInURL
	case strings.Contains(rawURL, "#"):
		return location{}, errors.New("write # as %23")
	case !utf8.ValidString(u.Path) || strings.ContainsFunc(u.Path, unicode.IsControl):
		return location{}, errors.New("the path holds a control character or invalid UTF-8")
	case u.Scheme == "s3":
		return parseBucket(u)
	case u.Host != "" || u.Path == "":
		return location{}, errors.New("a directory needs three slashes and an absolute path, as in file:///backups/orders")
	case u.RawQuery != "":
		return location{}, errors.New("a directory takes no options; write ? as %3F")
	}
	return location{dir: u.Path}, nil
}

func parseBucket(u *url.URL) (location, error) {
	if u.Host == "" || strings.Contains(u.Host, ":") {
		return location{}, errors.New("want a bucket's name after s3://; a server goes in ?endpoint=")
	}
	where := location{bucket: u.Host}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		for element := range strings.SplitSeq(prefix, "/") {
			if element == "" || element == "." || element == ".." {
				return location{}, errors.New(`the prefix holds "//", "." or "..", which stores read in different ways`)
			}
		}
		where.prefix = prefix + "/"
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return location{}, errors.New("the options after ? are not name=value pairs joined by &")
	}
	for name, values := range query {
		if len(values) > 1 {
			return location{}, fmt.Errorf("the option %q is given twice", name)
		}
		if err := where.settings.set(name, values[0]); err != nil {
			return location{}, err
		}
	}
	return where, nil
}

func (s *s3Settings) set(name, value string) (err error) {
	switch name {
	case "endpoint":
		u, err := url.Parse(value)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" {
			return errors.New("want an endpoint such as https://t3.storage.dev")
		}
		if u.User != nil {
			return errCredentialsInURL
		}
		s.endpoint = value
	case "region":
		s.region = value
	case "path-style":
		if s.pathStyle, err = strconv.ParseBool(value); err != nil {
			return errors.New("path-style must be true or false")
		}
	default:
		return fmt.Errorf("unknown option %q; the options are endpoint, region and path-style", name)
	}
	return nil
}
