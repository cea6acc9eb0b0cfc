package pgfollow

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/observe/insight"
)

// A notice is a problem in Larder's own words, which anyone may be shown.
type notice string

func (n notice) Error() string { return string(n) }

// inPlainWords says what err means, for the status page and for reasons that reports show.
// It quotes no error of the driver or the server, since those name users and hosts.
func inPlainWords(err error) string {
	if n, ok := errors.AsType[notice](err); ok {
		return string(n)
	}
	if setup, ok := errors.AsType[setupError](err); ok {
		return strings.ReplaceAll(setup.Error(), "\n", "; ")
	}
	if code := sqlState(err); code != "" {
		return insight.ExplainSQLState(code)
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return "PostgreSQL cannot be reached"
	}
	return "the connection to PostgreSQL has failed"
}
