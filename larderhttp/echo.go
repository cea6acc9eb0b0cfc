package larderhttp

import (
	"bytes"
	"html"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// An echo is a response that repeats something of its request which the key leaves out,
// such as the client's address. Stored, it would show that to other visitors.

const (
	shortestEcho = 3  // shorter text is in most pages by chance
	shortestID   = 7  // as in 1.2.3.4
	longText     = 16 // text so long counts even in the middle of a word
)

// An unkeyed is text of a request that is not in its key.
type unkeyed struct {
	source string // a header's name, or the like, for the log
	text   string
}

const remoteAddr = "RemoteAddr"

// unkeyedTexts returns what the response to x must not repeat. vary names the headers that
// are in the key after all.
func (x *exchange) unkeyedTexts(outer http.Header, vary []string) []unkeyed {
	var all []unkeyed
	add := func(source string, texts ...string) {
		for _, text := range texts {
			all = append(all, unkeyed{source, text})
		}
	}
	for name, values := range x.r.Header {
		if slices.Contains(vary, name) {
			continue
		}
		for _, value := range values {
			switch kind := x.cache.kindOf(name, outer); {
			case kind == describing, kind == respelled && strings.Contains(value, ";q="):
				add(name, value)
			case kind == labelling, name == "Forwarded":
				add(name, append(idsIn(value), value)...)
			case kind == credential && x.visitor == "": // Visitor said that the page is for everyone
				add(name, append(secretsIn(name, value), value)...)
			}
		}
	}
	for name, values := range outer {
		if kindOf(name) == labelling {
			add(name, values...)
		}
	}
	add(remoteAddr, x.r.RemoteAddr)
	if peer, err := netip.ParseAddrPort(x.r.RemoteAddr); err == nil && !peer.Addr().IsLoopback() {
		add(remoteAddr, peer.Addr().String())
	}
	return all
}

// idsIn returns the addresses and ids in text, which may be a list of them or have labels.
func idsIn(text string) []string {
	var ids []string
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return !isAlphanumeric(r) && r != '.' && r != ':' }) {
		if withPort, err := netip.ParseAddrPort(word); err == nil {
			word = withPort.Addr().String()
		}
		if looksLikeID(word) {
			ids = append(ids, word)
		}
	}
	return ids
}

func looksLikeID(word string) bool {
	return len(word) >= longText || len(word) >= shortestID && strings.ContainsAny(word, "0123456789")
}

// secretsIn returns the token of an Authorization, or the ids among a Cookie's values.
func secretsIn(header, text string) []string {
	if header != "Cookie" {
		_, token, _ := strings.Cut(text, " ")
		return []string{token}
	}
	var secrets []string
	for cookie := range strings.SplitSeq(text, ";") {
		if _, value, _ := strings.Cut(cookie, "="); looksLikeID(value) {
			secrets = append(secrets, strings.Trim(value, `"`))
		}
	}
	return secrets
}

// findEcho returns why a response with the headers h may not be shared, or the zero cause.
// keyText is what is in the key, which any response may repeat.
func findEcho(h http.Header, body []byte, texts []unkeyed, keyText string) cause {
	readable, ok := unpacked(body, strings.Join(h["Content-Encoding"], ","))
	if !ok && slices.ContainsFunc(texts, func(u unkeyed) bool { return u.source != remoteAddr }) {
		return cause{why: refusedEncoding}
	}
	var fields strings.Builder
	for _, values := range h {
		for _, value := range values {
			fields.WriteString(value + "\n")
		}
	}
	inHeader, inBody, inKey := unescaped(fields.String()), unescaped(string(readable)), unescaped(keyText)
	for _, u := range texts {
		text := strings.TrimSpace(unescaped(u.text))
		if len(text) >= shortestEcho && (repeats(inHeader, text) || repeats(inBody, text)) && !repeats(inKey, text) {
			return cause{refusedEcho, u.source}
		}
	}
	return cause{}
}

// unpacked returns a body without its compression, if that can be done.
func unpacked(body []byte, encoding string) (_ []byte, ok bool) {
	switch {
	case len(body) == 0, encoding == "", strings.EqualFold(encoding, "identity"):
		return body, true
	case !strings.EqualFold(encoding, "gzip"):
		return body, false
	}
	z, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return body, false
	}
	const limit = 8 * largestBody
	plain, err := io.ReadAll(io.LimitReader(z, limit))
	return plain, err == nil && len(plain) < limit
}

// repeats reports whether page has text, other than as a part of a longer word or URL.
func repeats(page, text string) bool {
	isURL := strings.Contains(text, "://")
	for from := 0; ; {
		i := strings.Index(page[from:], text)
		if i < 0 {
			return false
		}
		start := from + i
		before, after := runeAt(page, start-1), runeAt(page, start+len(text))
		inWord := len(text) < longText && (isAlphanumeric(before) || isAlphanumeric(after))
		inURL := isURL && (isAlphanumeric(after) || strings.ContainsRune("/?#-_", after))
		if !inWord && !inURL {
			return true
		}
		from = start + 1
	}
}

func runeAt(text string, i int) rune {
	if i < 0 || i >= len(text) {
		return ' '
	}
	return rune(text[i])
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// unescaped gives text the one spelling that it has however it was escaped for HTML,
// JSON, a script or a URL. Twice covers a URL within a URL, or HTML within JSON.
func unescaped(text string) string {
	for range 2 {
		text = html.UnescapeString(withoutEscapes(text))
	}
	return strings.ReplaceAll(text, "+", " ")
}

// withoutEscapes undoes percent-encoding and escapes with a backslash.
func withoutEscapes(text string) string {
	var plain []byte
	for {
		i := strings.IndexAny(text, `%\`)
		if i < 0 || i == len(text)-1 {
			break
		}
		plain, text = append(plain, text[:i]...), text[i:]
		char, length := cutEscape(text)
		plain, text = append(plain, char), text[length:]
	}
	if plain == nil {
		return text
	}
	return string(append(plain, text...))
}

// cutEscape returns the byte that the escape at the start of text stands for, and the
// escape's length. text has at least two bytes.
func cutEscape(text string) (char byte, length int) {
	for _, prefix := range []string{"%", `\u00`, `\x`} {
		if digits, ok := strings.CutPrefix(text, prefix); ok && len(digits) >= 2 {
			if n, err := strconv.ParseUint(digits[:2], 16, 8); err == nil {
				return byte(n), len(prefix) + 2
			}
		}
	}
	switch {
	case text[0] == '%':
		return '%', 1
	case strings.ContainsRune("nrt", rune(text[1])):
		return ' ', 2
	}
	return text[1], 2
}
