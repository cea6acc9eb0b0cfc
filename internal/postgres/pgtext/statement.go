package pgtext

import (
	"slices"
	"strings"
)

// A Statement is what a text may do, as far as its words tell.
type Statement struct {
	Reads     bool // it returns rows, or may
	Plannable bool // it is a SELECT, WITH, VALUES or TABLE
	Writes    bool // it may change rows or the schema
	Defines   bool // it may change the schema
	Sets      bool // it may change the session's role or settings
	Switches  bool // it may change the role, or a setting that decides what a query means or returns
	Begins    bool // it begins a transaction
	Commits   bool // it may commit a transaction
	Snapshot  bool // it asks for one snapshot for the whole transaction
	Imports   bool // it takes another transaction's snapshot
	Several   bool // it is more than one statement
}

// Classify returns what sql may do.
func Classify(sql string) Statement {
	var s Statement
	tokens := Split(sql)
	s.Switches = tokens.Switches()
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
		s.Begins = true
		s.Snapshot = s.Snapshot || tokens.Has("repeatable") || tokens.Has("serializable")
	case "commit", "end":
		s.Commits = true
		s.Writes = s.Writes || tokens.Has("prepared")
	case "set", "reset", "discard":
		s.Sets = true
		s.Imports = s.Imports || tokens.Has("snapshot")
	case "rollback", "abort", "savepoint", "release", "lock", "close", "deallocate", "listen", "unlisten", "notify":
	case "call", "execute", "explain":
		s.Writes, s.Sets, s.Switches = true, true, true
	case "do":
		s.Writes, s.Sets, s.Switches, s.Defines = true, true, true, true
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
		case t.Text == "set_config" && tokens.At(i+1).Is("("):
			s.Sets = true
		}
	}
}

// Has reports whether any token is the given keyword, operator or punctuation.
func (ts Tokens) Has(text string) bool {
	return slices.ContainsFunc(ts, func(t Token) bool { return t.Is(text) })
}

// Mentions returns, sorted, what the tokens may refer to: each name and operator as it
// is, and each name that may be called once more, followed by "(".
func (ts Tokens) Mentions() []string {
	var mentions []string
	for i, t := range ts {
		if t.IsName() || t.Kind == Operator {
			mentions = append(mentions, t.Text)
		}
		if t.IsName() && ts.At(i+1).Is("(") {
			mentions = append(mentions, t.Text+"(")
		}
	}
	slices.Sort(mentions)
	return slices.Clone(slices.Compact(mentions))
}

// SwitchedSettings returns the settings, other than the role, that Switches looks for.
func SwitchedSettings() []string {
	return []string{
		"search_path", "timezone", "datestyle", "intervalstyle", "default_text_search_config",
		"lc_monetary", "lc_numeric", "lc_time", "row_security",
	}
}

// Switches reports whether a text, or a function's body, may SET the role or one of SwitchedSettings.
func (ts Tokens) Switches() bool {
	for i, t := range ts {
		var name Token
		switch before := ts.At(i - 1); {
		case t.Text == "set_config" && ts.At(i+1).Is("("):
			name = ts.At(i + 2)
			if name.Kind != String || !ts.At(i+3).Is(",") && !ts.At(i+3).Is("::") {
				return true // it is computed
			}
		case t.Is("set") && (i == 0 || slices.ContainsFunc([]string{";", "begin", "then", "else", "loop"}, before.Is)):
			name = ts.At(i + 1)
			if name.Is("local") || name.Is("session") {
				name = ts.At(i + 2)
			}
		default:
			continue
		}
		// SET has words of its own for some: SCHEMA, TIME ZONE, SESSION AUTHORIZATION.
		others := []string{"role", "session_authorization", "authorization", "session", "schema", "time"}
		if slices.Contains(append(others, SwitchedSettings()...), lower(name.Text)) {
			return true
		}
	}
	return false
}
