package main

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// printJSON writes v as one indented JSON document.
func printJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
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
