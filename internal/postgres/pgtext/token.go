// Package pgtext splits PostgreSQL's SQL, and the expressions in its plans, into
// tokens, and says what can be known of a statement from those alone.
package pgtext

import "strings"

// A Kind is a class of token.
type Kind uint8

// The kinds of token.
const (
	Word     Kind = iota + 1 // a keyword or a name, in lower case
	Quoted                   // a name, without its quotes
	String                   // a string, without its quotes
	Escaped                  // a string with backslash escapes, as written
	Number                   // unsigned
	Param                    // the digits after $
	Operator                 // such as = or @>
	Mark                     // :: or one character of punctuation
	Invalid                  // something left open, or a name with Unicode escapes
)

// A Token is a piece of SQL. Start and End are offsets in the text.
type Token struct {
	Kind       Kind
	Text       string
	Start, End int
}

// Is reports whether t is the given keyword, operator or punctuation.
func (t Token) Is(text string) bool {
	return t.Text == text && (t.Kind == Word || t.Kind == Operator || t.Kind == Mark)
}

// IsName reports whether t could name something.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Quoted }

// Tokens is a text's tokens, in order.
type Tokens []Token

// At returns the token at i, or the zero Token if there is none.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

// Split returns the tokens of sql, without comments. It reads strings as a
// server with standard_conforming_strings does.
func Split(sql string) Tokens {
	var tokens Tokens
	for at := 0; at < len(sql); {
		kind, text, size := next(sql[at:])
		if kind != 0 {
			tokens = append(tokens, Token{kind, text, at, at + size})
		}
		at += size
	}
	return tokens
}

// First returns the first token of sql.
func First(sql string) Token {
	for at := 0; at < len(sql); {
		kind, text, size := next(sql[at:])
		if kind != 0 {
			return Token{kind, text, at, at + size}
		}
		at += size
	}
	return Token{}
}

// next reads one token. Its kind is 0 for space and comments.
func next(s string) (kind Kind, text string, size int) {
	c := s[0]
	switch {
	case c <= ' ':
		return 0, "", 1
	case strings.HasPrefix(s, "--"):
		return 0, "", span(s, 2, func(c byte) bool { return c != '\n' && c != '\r' })
	case strings.HasPrefix(s, "/*"):
		return comment(s)
	case c == '\'':
		return quoted(s, String)
	case c == '"':
		return quoted(s, Quoted)
	case c|0x20 == 'e' && strings.HasPrefix(s[1:], "'"):
		return escaped(s, 2)
	case c|0x20 == 'u' && strings.HasPrefix(s[1:], `&"`):
		return Invalid, "", 2
	case isLetter(c):
		size = span(s, 1, func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' })
		return Word, lower(s[:size]), size
	case isDigit(c):
		size = span(s, 1, func(c byte) bool { return isDigit(c) || isLetter(c) || c == '.' })
		return Number, s[:size], size
	case c == '$':
		return dollar(s)
	case strings.HasPrefix(s, "::"):
		return Mark, "::", 2
	case isOperator(c):
		return operator(s)
	}
	return Mark, s[:1], 1
}

func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isLetter(c byte) bool   { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }
func isOperator(c byte) bool { return strings.IndexByte("+-*/<>=~!@#%^&|`?", c) >= 0 }

func span(s string, from int, in func(byte) bool) int {
	for from < len(s) && in(s[from]) {
		from++
	}
	return from
}

// lower folds ASCII letters only, as PostgreSQL does in UTF-8.
func lower(word string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r | 0x20
		}
		return r
	}, word)
}

func comment(s string) (Kind, string, int) {
	depth := 0
	for i := 0; i+1 < len(s); i++ {
		switch s[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			i++
			if depth--; depth == 0 {
				return 0, "", i + 1
			}
		}
	}
	return Invalid, "", len(s)
}

func quoted(s string, kind Kind) (Kind, string, int) {
	for i := 1; i < len(s); i++ {
		if s[i] != s[0] {
			continue
		}
		if i+1 == len(s) || s[i+1] != s[0] {
			return kind, strings.ReplaceAll(s[1:i], s[:1]+s[:1], s[:1]), i + 1
		}
		i++
	}
	return Invalid, "", len(s)
}

// escaped reads a string whose text begins at from.
func escaped(s string, from int) (Kind, string, int) {
	for i := from; i < len(s); i++ {
		switch {
		case s[i] == '\\', strings.HasPrefix(s[i:], "''"):
			i++
		case s[i] == '\'':
			if strings.HasPrefix(strings.TrimSpace(s[i+1:]), "'") {
				return Invalid, "", len(s) // continued on another line, where escapes still apply
			}
			return Escaped, s[from:i], i + 1
		}
	}
	return Invalid, "", len(s)
}

func dollar(s string) (Kind, string, int) {
	if size := span(s, 1, isDigit); size > 1 {
		return Param, s[1:size], size
	}
	end := span(s, 1, func(c byte) bool { return isLetter(c) || isDigit(c) })
	if end == len(s) || s[end] != '$' {
		return Mark, "$", 1
	}
	tag := s[:end+1]
	body, _, closed := strings.Cut(s[len(tag):], tag)
	if !closed {
		return Invalid, "", len(s)
	}
	return String, body, len(body) + 2*len(tag)
}

func operator(s string) (Kind, string, int) {
	const longest = 63
	size := 1
	for size < min(len(s), longest) && isOperator(s[size]) && !strings.HasPrefix(s[size:], "--") && !strings.HasPrefix(s[size:], "/*") {
		size++
	}
	if !strings.ContainsAny(s[:size], "~!@#%^&|`?") { // a=-1 is a = -1
		size = max(1, len(strings.TrimRight(s[:size], "+-")))
	}
	return Operator, s[:size], size
}
