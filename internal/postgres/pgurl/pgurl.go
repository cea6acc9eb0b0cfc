// Package pgurl reads a PostgreSQL connection string without ever quoting it.
package pgurl

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
)

var (
	// misplacedAt matches what follows "://" if a password has a raw @, /, ? or #.
	// Part of it would then be taken for a host or a database, and shown in errors.
	misplacedAt = regexp.MustCompile(`^[^@]*@[^?]*@|^[^@?]*[/#][^@?]*@|^[^@/]*\?[^@=]*@`)

	keywordValue = regexp.MustCompile(`^\w+\s*=`)
)

// Parse never passes on pgx's errors, which quote the text. Its own
// complete a sentence about the URL.
func Parse(url string) (*pgxpool.Config, error) {
	if url = strings.TrimSpace(url); url == "" {
		return nil, errors.New("is empty")
	}
	if strings.ContainsAny(url[:1], `"'`) {
		return nil, errors.New("begins with a quote; remove the quotes round it")
	}
	if !keywordValue.MatchString(url) {
		scheme, rest, ok := strings.Cut(url, "://")
		if scheme = strings.ToLower(scheme); !ok || scheme != "postgres" && scheme != "postgresql" {
			return nil, errors.New("must begin with postgres://, or be of the form host=… dbname=…")
		}
		if misplacedAt.MatchString(rest) {
			return nil, errors.New("has an @ out of place; in a user or password write @ as %40, / as %2F, ? as %3F and # as %23")
		}
		url = scheme + "://" + rest
	}
	config, err := pgxpool.ParseConfig(url)
	if fileErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("names a file that cannot be read: %w", fileErr)
	}
	if err != nil {
		return nil, errors.New("cannot be parsed; check the port and options such as sslmode, and percent-escape the password (% as %25)")
	}
	return config, nil
}
