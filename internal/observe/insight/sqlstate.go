package insight

import (
	"cmp"
	"regexp"
)

// meanings are of PostgreSQL's error codes, and of their classes. The server's own messages
// are never shown, since they quote values, users and hosts.
var meanings = map[string]string{
	"08":    "the connection to PostgreSQL has failed",
	"0A":    "PostgreSQL does not support it, or its prepared statement is from before a change of schema",
	"22":    "a value is not valid for its type or operation",
	"23":    "it breaks a constraint",
	"25":    "its transaction has failed or is read-only",
	"28":    "PostgreSQL refuses the login",
	"3D000": "the database does not exist",
	"3F000": "a schema that it names does not exist",
	"40":    "it conflicted with another transaction",
	"42":    "PostgreSQL does not accept the text",
	"42501": "the role lacks a permission",
	"42601": "it has a syntax error",
	"42703": "a column that it names does not exist",
	"42883": "a function or operator that it names does not exist",
	"42P01": "a table that it names does not exist",
	"42P18": "the type of a parameter is not known",
	"53":    "PostgreSQL is short of memory, disk or slots",
	"53300": "PostgreSQL has no connection to spare",
	"55P03": "it waited too long for a lock",
	"57":    "PostgreSQL is shutting down or starting, or has ended the session",
	"57014": "it was cancelled or timed out",
}

// ExplainSQLState says in plain words what an error code of PostgreSQL means, and adds the code.
func ExplainSQLState(code string) string {
	return cmp.Or(meanings[code], meanings[code[:min(len(code), 2)]], "PostgreSQL gave an error") + " (SQLSTATE " + code + ")"
}

// codeInReason matches the way in which a reason gives an error's code.
var codeInReason = regexp.MustCompile(` \(SQLSTATE (\w{5})\)`)

// explainCodes returns a reason with the meaning of each code in it.
func explainCodes(reason string) string {
	return codeInReason.ReplaceAllStringFunc(reason, func(text string) string {
		return ": " + ExplainSQLState(codeIn(text))
	})
}

// codeIn returns the code in a reason, or "".
func codeIn(reason string) string {
	if match := codeInReason.FindStringSubmatch(reason); match != nil {
		return match[1]
	}
	return ""
}

// namesWhatIsMissing reports whether a code is that for an unknown column, table or schema.
func namesWhatIsMissing(code string) bool {
	return code == "42703" || code == "42P01" || code == "3F000"
}

// explainFailure says what went wrong, given the reason of a run that failed.
func explainFailure(reason string) string {
	if code := codeIn(reason); code != "" {
		return ExplainSQLState(code)
	}
	return "its connection broke, or its caller stopped waiting"
}
