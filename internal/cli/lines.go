package cli

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/graftbox/graftbox/volume"
)

const (
	// maxLineBytes has room for the largest payload with every byte escaped.
	maxLineBytes = 8 << 20
	// readBytes is the most that one read of the input takes, and so sizes a batch.
	readBytes = 256 << 10
)

// lineBatch is the jobs of consecutive lines.
type lineBatch struct {
	intents []volume.Intent
	lines   []int // the number of each intent's line
}

// readBatches parses JSON Lines. It sends what it has before each read of input,
// so a slow producer's jobs are not held back, and before it returns an error.
// It ends early, with no error, once send returns false.
func readBatches(input io.Reader, defaultQueue string, send func(lineBatch) bool) error {
	var batch lineBatch
	wanted := true
	flush := func() {
		if n := len(batch.intents); n > 0 && wanted {
			wanted = send(batch)
			batch = lineBatch{make([]volume.Intent, 0, n+n/8), make([]int, 0, n+n/8)}
		}
	}
	defer flush()
	scanner := bufio.NewScanner(decodeText(bufio.NewReaderSize(readHook{input, flush}, readBytes)))
	scanner.Buffer(nil, maxLineBytes)
	parser := lineParser{defaultQueue: defaultQueue}
	number := 1
	for ; scanner.Scan() && wanted; number++ {
		// Files that were joined have a byte-order mark where each began.
		line := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		intent, err := parser.parse(line)
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		batch.intents, batch.lines = append(batch.intents, intent), append(batch.lines, number)
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d: it is longer than %s; put each job on a line of its own", number, size(maxLineBytes))
	case err != nil:
		return fmt.Errorf("line %d: %w", number, err)
	}
	return nil
}

// decodeText drops a byte-order mark, and turns UTF-16 that has one into UTF-8.
func decodeText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// readHook calls before ahead of each read, which may block.
type readHook struct {
	io.Reader
	before func()
}

func (r readHook) Read(b []byte) (int, error) {
	r.before()
	return r.Reader.Read(b)
}

var lineFields = []string{"queue", "payload", "name", "version", "key", "headers", "not_before", "payload_base64"}

// lineParser turns lines into intents. Field names must match exactly, and
// invalid UTF-8 is refused, where encoding/json would guess and mend.
type lineParser struct {
	defaultQueue string

	source  bytes.Buffer
	decoder jsontext.Decoder
	text    []byte
}

func (p *lineParser) parse(line []byte) (intent volume.Intent, err error) {
	if line[0] != '{' {
		return intent, fmt.Errorf(`want one JSON object such as {"queue":"email","payload":"hello"}, not %.40q; jq -c '.[]' turns an array into such lines`, line)
	}
	p.source = *bytes.NewBuffer(line)
	// A payload is stored as it was typed, so only this parser's own names must be distinct.
	p.decoder.Reset(&p.source, jsontext.AllowDuplicateNames(true))
	err = p.readObject(&intent)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return intent, errors.New("the line ends before its object does; put each job on one line, as jq -c does")
		}
		return intent, fmt.Errorf("bad JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	if err != nil {
		return intent, err
	}
	if rest := line[p.decoder.InputOffset():]; len(rest) > 0 {
		return intent, fmt.Errorf("%.40q follows the object; put each job on a line of its own, ended by LF or CRLF, with no comma", rest)
	}
	if intent.Queue == "" {
		if intent.Queue = p.defaultQueue; intent.Queue == "" {
			return intent, errors.New(`it has no "queue"; add one, or give --queue`)
		}
	}
	return intent, intent.Check()
}

func (p *lineParser) readObject(intent *volume.Intent) error {
	if _, err := p.decoder.ReadToken(); err != nil {
		return err
	}
	for seen := 0; p.decoder.PeekKind() != '}'; {
		name, err := p.decoder.ReadValue()
		if err != nil {
			return err
		}
		name = p.unquote(name)
		i := slices.IndexFunc(lineFields, func(field string) bool { return field == string(name) })
		switch {
		case i < 0:
			return fmt.Errorf("unknown field %.60q; the fields are %s", []byte(name), strings.Join(lineFields, ", "))
		case seen&(1<<i) != 0:
			return fmt.Errorf("the field %q is given twice", lineFields[i])
		}
		seen |= 1 << i
		value, err := p.decoder.ReadValue()
		if err != nil {
			return err
		}
		if err := p.set(intent, lineFields[i], value); err != nil {
			return fmt.Errorf("%q: %v", lineFields[i], err) //nolint:errorlint // not the line's own syntax error
		}
	}
	_, err := p.decoder.ReadToken()
	return err
}

// unquote returns the text of a string that the decoder has checked. It is valid until the next call.
func (p *lineParser) unquote(quoted []byte) []byte {
	p.text, _ = jsontext.AppendUnquote(p.text[:0], quoted)
	return p.text
}

func (p *lineParser) set(intent *volume.Intent, field string, value jsontext.Value) (err error) {
	isString := value.Kind() == '"'
	switch {
	case field != "payload" && value.Kind() == 'n':
		return nil
	case strings.HasPrefix(field, "payload") && intent.Payload != nil:
		return errors.New("give either payload or payload_base64")
	case field == "payload":
		if isString {
			value = p.unquote(value)
		}
		intent.Payload = append([]byte{}, value...)
		return nil
	case field == "headers":
		var headers map[string]string
		if json.Unmarshal(value, &headers) != nil {
			return fmt.Errorf("want an object of strings with distinct names, not %.60s", []byte(value))
		}
		intent.Headers = headers
		return nil
	case !isString:
		return fmt.Errorf("want a string in double quotes, not %.60s", []byte(value))
	}
	switch text := p.unquote(value); field {
	case "queue":
		intent.Queue = string(text)
	case "name":
		intent.Name = string(text)
	case "key":
		intent.Key = string(text)
	case "version":
		err = intent.Version.UnmarshalText(text)
	case "payload_base64":
		intent.Payload, err = base64.StdEncoding.AppendDecode([]byte{}, text)
	case "not_before":
		if len(text) > 0 {
			intent.NotBefore, err = parseTime(string(text))
		}
	}
	return err
}
