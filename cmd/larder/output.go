package main

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// printJSON writes v as one indented JSON document.
func printJSON(w io.Writer, v any) error {
	encoder := newJSONEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// newJSONEncoder returns an encoder whose output is safe for a terminal.
func newJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(escapedJSON{w})
	encoder.SetEscapeHTML(false)
	return encoder
}

// escapedJSON escapes the invisible characters that encoding/json lets through,
// such as DEL, C1 controls and direction overrides. Each Write must be whole JSON.
type escapedJSON struct{ w io.Writer }

func (e escapedJSON) Write(data []byte) (int, error) {
	out := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r == '\n' || strconv.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	if _, err := e.w.Write(out); err != nil {
		return 0, err
	}
	return len(data), nil
}

// printable returns text with Go escapes in place of control characters, other
// invisible ones and invalid UTF-8, so that it cannot drive a terminal or forge a line.
func printable(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if !strconv.IsGraphic(r) || !utf8.ValidString(char) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}

// plural returns a count with its noun, as in "1 row" and "2 rows".
func plural[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// password matches where a connection string has one. cobra quotes arguments
// that it does not expect, and a URL may be typed without its flag.
var password = regexp.MustCompile(`(://[^:\s]*:)\S*(@)|(password=)[^\s&"…]+`)

// errorText returns what to show for the error that ends the program.
func errorText(err error) string {
	text := password.ReplaceAllString(err.Error(), "${1}${3}xxxxx${2}")
	lines := strings.Split(strings.TrimSpace(strings.TrimPrefix(text, "larder: ")), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return "larder: " + strings.Join(lines, "\n")
}
