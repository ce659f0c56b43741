package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// splitter cuts an SQL script into statements, by the rule of sqlite3_complete,
// which the driver does not offer: a semicolon ends one, except in quotes, in a
// comment, or in a trigger before "; END".
type splitter struct {
	input    *bufio.Reader
	newlines int

	text []byte
	// code is text without its comments and with its quotes emptied.
	code []byte
}

var (
	triggerStart = regexp.MustCompile(`(?i)^(EXPLAIN\s+(QUERY\s+PLAN\s+)?)?CREATE\s+(TEMP(ORARY)?\s+)?TRIGGER\b`)
	triggerEnd   = regexp.MustCompile(`(?i)^\s*END\s*;$`)
)

// next returns a statement and the line that it starts on, or io.EOF. The last
// statement needs no semicolon.
func (s *splitter) next() (statement string, line int, err error) {
	s.text, s.code = s.text[:0], s.code[:0]
	for lastSemicolon := 0; ; {
		c, err := s.token()
		if len(s.code) > 0 && errors.Is(err, io.EOF) {
			return string(s.text), line, nil
		} else if err != nil {
			return "", 0, err
		}
		if len(s.code) == 0 && (c <= ' ' || c == ';') {
			s.text, line = s.text[:0], 0
			continue
		}
		if line == 0 {
			line = s.newlines + 1
		}
		if s.code = append(s.code, c); c != ';' {
			continue
		}
		if !triggerStart.Match(s.code) || triggerEnd.Match(s.code[lastSemicolon:]) {
			return string(s.text), line, nil
		}
		lastSemicolon = len(s.code)
	}
}

// token reads a byte, a quotation or a comment, and returns the byte that stands for it.
func (s *splitter) token() (byte, error) {
	c, err := s.take()
	if err != nil {
		return 0, err
	}
	switch {
	case c == '\'' || c == '"' || c == '`':
		return c, s.takeThrough(string(c))
	case c == '[':
		return c, s.takeThrough("]")
	case c == '-' && s.takeIf('-'):
		return ' ', s.takeLineComment()
	case c == '/' && s.takeIf('*'):
		return ' ', s.takeThrough("*/")
	}
	return c, nil
}

func (s *splitter) take() (byte, error) {
	c, err := s.input.ReadByte()
	switch {
	case err != nil:
		return 0, err
	case c == 0: // SQLite would run what comes before it as if that were all
		return 0, fmt.Errorf("line %d: it holds a NUL byte; save the script as UTF-8", s.newlines+1)
	case c == '\n':
		s.newlines++
	}
	s.text = append(s.text, c)
	return c, nil
}

// takeLineComment refuses a comment that looks ended and is not, since it hides what follows.
func (s *splitter) takeLineComment() error {
	start, line := len(s.text), s.newlines+1
	err := s.takeThrough("\n")
	if bytes.ContainsRune(bytes.TrimSpace(s.text[start:]), '\r') {
		return fmt.Errorf("line %d: a carriage return alone does not end a comment; end lines with LF or CRLF", line)
	}
	return err
}

func (s *splitter) takeIf(want byte) bool {
	if next, err := s.input.Peek(1); err != nil || next[0] != want {
		return false
	}
	_, err := s.take()
	return err == nil
}

// takeThrough leaves a quotation that never ends for SQLite to report.
func (s *splitter) takeThrough(end string) error {
	for start := len(s.text); !bytes.HasSuffix(s.text[start:], []byte(end)); {
		if _, err := s.take(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}
