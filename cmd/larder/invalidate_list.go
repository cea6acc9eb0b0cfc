package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/larder-cache/larder/internal/format/ref"
)

// A list is held in memory, because all of it is checked before any is used.
const (
	maxListRefs  = 1_000_000
	maxListBytes = 64 << 20
)

// A refList holds valid Refs in the order given, each once.
type refList struct {
	refs []string
	seen map[string]bool
}

func (l *refList) add(text string) error {
	if err := ref.Check(text); err != nil || l.seen[text] {
		return err
	}
	if len(l.refs) == maxListRefs {
		return fmt.Errorf("there are more than %d Refs; split the list, or clear the whole cache with *name", maxListRefs)
	}
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	l.refs, l.seen[text] = append(l.refs, text), true
	return nil
}

// addFile adds the lines of a file, or of stdin if name is "-".
func (l *refList) addFile(name string, stdin io.Reader) error {
	if name == "-" {
		return l.addLines("stdin", stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return l.addLines(name, file)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (l *refList) addLines(name string, r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, xunicode.BOMOverride(transform.Nop)), maxListBytes+1))
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	if len(data) > maxListBytes {
		return fmt.Errorf("%s is larger than %d MiB; split it", name, maxListBytes>>20)
	}
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(data))) {
		number++
		// Files that were joined leave byte order marks in the middle.
		line = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
		if line == "" {
			continue
		}
		err := doubt(line)
		if err == nil {
			err = l.add(line)
		}
		if err != nil {
			return fmt.Errorf("%s, line %d (%.60q): %w", name, number, line, err)
		}
	}
	return nil
}

// doubt refuses a line that may be a valid Ref, but hardly the one that was
// meant. Invalidating it would succeed, and leave the stale entry in place.
func doubt(line string) error {
	const otherwise = "; if the Ref really is written so, pass it as an argument"
	cache, id, isKey := ref.SplitKey(line)
	second := func(separator rune) bool {
		return isKey && strings.Contains(id, string(separator)+cache+":") ||
			ref.IsTag(line) && strings.Contains(line, string(separator)+"#")
	}
	switch {
	case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
		return errors.New("the text is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8")
	case strings.HasPrefix(line, "# "):
		return errors.New("a list has no comments, since # starts a tag; remove the line" + otherwise)
	case strings.ContainsRune(line, '\t') || strings.HasSuffix(line, ",") || strings.HasSuffix(line, ";") ||
		second(' ') || second(',') || second(';'):
		return errors.New("it looks like several columns or Refs; write one Ref on each line" + otherwise)
	case strings.TrimLeftFunc(id, unicode.IsSpace) != id && ref.CheckName(cache) == nil:
		return errors.New("the space after the colon would be part of the id; remove it" + otherwise)
	}
	return nil
}
