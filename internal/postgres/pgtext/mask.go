package pgtext

import "strings"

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

// Outline returns the words of sql up to where a value could first stand. It is for a
// text that the server has not accepted: with a quote too few or of the wrong kind, a
// value looks like any other word, and Mask would leave it in.
func Outline(sql string) string {
	tokens := Split(sql)
	for i, t := range tokens {
		plain := t.IsName() || t.Is(",") || t.Is(".") || t.Is("*")
		if !plain || i > 0 && tokens[i-1].Kind == Word && beforeValue[tokens[i-1].Text] {
			return strings.TrimSpace(Mask(sql[:t.Start]) + " …")
		}
	}
	return Mask(sql)
}

var beforeValue = map[string]bool{
	"where": true, "on": true, "having": true, "when": true, "values": true, "set": true, "to": true,
	"like": true, "ilike": true, "in": true, "between": true, "by": true, "limit": true, "offset": true, "password": true,
}
