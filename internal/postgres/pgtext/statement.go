package pgtext

import (
	"slices"
	"strings"
)

// A Statement is what a text may do, as far as its words tell.
type Statement struct {
	Reads     bool     // it returns rows, or may
	Plannable bool     // it is a SELECT, WITH, VALUES or TABLE
	Writes    bool     // it may change rows or the schema
	Defines   bool     // it may change the schema
	Sets      bool     // it may change the session's role or settings
	Commits   bool     // it may commit a transaction
	Snapshot  bool     // it asks for one snapshot for the whole transaction
	Imports   bool     // it takes another transaction's snapshot
	Several   bool     // it is more than one statement
	Calls     []string // names that stand before a parenthesis, sorted
}

// Classify returns what sql may do.
func Classify(sql string) Statement {
	var s Statement
	tokens := Split(sql)
	for count := 0; len(tokens) > 0; {
		end := slices.IndexFunc(tokens, func(t Token) bool { return t.Is(";") })
		if end < 0 {
			end = len(tokens)
		}
		if end > 0 {
			count++
			s.Several = count > 1
			s.add(tokens[:end])
		}
		tokens = tokens[min(end+1, len(tokens)):]
	}
	slices.Sort(s.Calls)
	s.Calls = slices.Clone(slices.Compact(s.Calls))
	return s
}

// IsPlainWrite reports, without reading all of it, whether sql is one INSERT,
// UPDATE, DELETE or MERGE.
func IsPlainWrite(sql string) bool {
	const longest = len("insert")
	sql = strings.TrimSpace(sql)
	if len(sql) <= longest || sql[0]|0x20 == 's' {
		return false
	}
	return changesRows(First(sql)) && !strings.Contains(sql[:len(sql)-1], ";")
}

func changesRows(t Token) bool {
	return t.Is("insert") || t.Is("update") || t.Is("delete") || t.Is("merge")
}

func (s *Statement) add(tokens Tokens) {
	switch tokens[0].Text {
	case "select", "with", "values", "table", "(":
		s.addQuery(tokens)
	case "show", "fetch", "move", "declare":
		s.Reads = true
	case "insert", "update", "delete", "merge", "truncate", "copy":
		s.Writes = true
	case "begin", "start":
		s.Snapshot = s.Snapshot || tokens.Has("repeatable") || tokens.Has("serializable")
	case "commit", "end":
		s.Commits = true
		s.Writes = s.Writes || tokens.Has("prepared")
	case "set", "reset", "discard":
		s.Sets = true
		s.Imports = s.Imports || tokens.Has("snapshot")
	case "rollback", "abort", "savepoint", "release", "lock", "close", "deallocate", "listen", "unlisten", "notify":
	case "call", "execute", "explain":
		s.Writes, s.Sets = true, true
	default:
		s.Writes, s.Sets, s.Defines = true, true, true
	}
}

func (s *Statement) addQuery(tokens Tokens) {
	s.Reads, s.Plannable = true, true
	afterWith := false
	for i, t := range tokens {
		before := tokens.At(i - 1)
		afterWith = afterWith || t.Is("with")
		switch {
		case t.Is("into") && !changesRows(before) && !before.Is(".") && !before.Is("as"):
			s.Writes, s.Sets, s.Defines = true, true, true
		case changesRows(t) && afterWith && (before.Is("(") || before.Is(")") || tokens.At(i-2).Is("set") || tokens.At(i-2).Is("using")):
			s.Writes = true // SEARCH ends in SET and a name, and CYCLE in USING and a name
		case t.IsName() && tokens.At(i+1).Is("("):
			s.Calls = append(s.Calls, t.Text)
			s.Sets = s.Sets || t.Text == "set_config"
		}
	}
}

// Has reports whether any token is the given keyword, operator or punctuation.
func (ts Tokens) Has(text string) bool {
	return slices.ContainsFunc(ts, func(t Token) bool { return t.Is(text) })
}

// Mask returns sql on one line, without comments, and with ? for each string,
// number and parameter. A list of those becomes one.
func Mask(sql string) string {
	var masked strings.Builder
	tokens := eitherReading(sql)
	isValue := func(t Token) bool {
		return t.Kind == String || t.Kind == Escaped || t.Kind == Number || t.Kind == Param || t.Kind == Invalid
	}
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		if i > 0 && tokens[i-1].End < t.Start {
			masked.WriteByte(' ')
		}
		if !isValue(t) {
			masked.WriteString(sql[t.Start:t.End])
			continue
		}
		masked.WriteByte('?')
		for tokens.At(i+1).Is(",") && isValue(tokens.At(i+2)) {
			i += 2
		}
	}
	return masked.String()
}

// eitherReading returns the tokens of sql. Without standard_conforming_strings a
// backslash escapes a quote; if sql can be read that way too, what either reading
// puts in a string or a comment is a String.
func eitherReading(sql string) Tokens {
	tokens := Split(sql)
	if !strings.Contains(sql, `\'`) {
		return tokens
	}
	outside := map[int]bool{} // the starts of tokens in the other reading
	for at := 0; at < len(sql); {
		kind, _, size := next(sql[at:])
		if sql[at] == '\'' {
			kind, _, size = escaped(sql[at:], 1)
		}
		if kind == Invalid {
			return tokens
		}
		outside[at] = true
		at += size
	}
	for i, t := range tokens {
		if !outside[t.Start] {
			tokens[i].Kind = String
		}
	}
	return tokens
}
