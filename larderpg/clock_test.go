package larderpg_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/larderpg"
)

type word string

func (w word) Value() (driver.Value, error) { return string(w), nil }

func TestAResultThatChangesWithNoWriteLastsCommitLag(t *testing.T) {
	t.Parallel()
	const commitLag = 10 * time.Minute
	s := newShopWith(t, postgres.NewDatabase(t), `CREATE TABLE tokens (id int PRIMARY KEY, expires timestamptz, day date, tab text);
		INSERT INTO tokens VALUES (1, now(), current_date, 'today');
		CREATE VIEW live AS SELECT id FROM tokens WHERE expires > date_trunc('second', now());
		CREATE TABLE offers (ends timestamptz); ALTER TABLE offers ENABLE ROW LEVEL SECURITY;
		CREATE POLICY open ON offers USING (ends > current_timestamp);
		CREATE FUNCTION this_year() RETURNS int IMMUTABLE RETURN extract(year FROM now());
		CREATE FUNCTION cutoff(at timestamptz DEFAULT now()) RETURNS timestamptz IMMUTABLE RETURN at;
		CREATE FUNCTION tick() RETURNS timestamptz STABLE LANGUAGE internal AS 'now';
		CREATE DOMAIN past AS timestamptz CHECK (VALUE <= now()); CREATE EXTENSION unaccent`, larderpg.Config{CommitLag: commitLag})
	query := func(sql string, args ...any) loader { return sessionInKey(selecting(s.pool, sql, args...)) }
	brief := map[string]loader{
		"a time's text":       query("SELECT id FROM tokens WHERE expires > $1", "now"),
		"text cast to a time": query("SELECT id FROM tokens WHERE day = $1::text::date", "Today"),
		"an array":            query("SELECT id FROM tokens WHERE day = ANY($1)", "{yesterday}"),
		"a Valuer":            query("SELECT id FROM tokens WHERE day < $1::text::date", word("tomorrow")),
	}
	for _, sql := range []string{
		"SELECT id, now() FROM tokens WHERE expires > now()", "SELECT id FROM live", "SELECT count(*) FROM offers",
		"SELECT CURRENT_DATE - day FROM tokens", "SELECT clock_timestamp()", "SELECT localtimestamp",
		"SELECT age(expires) FROM tokens", "SELECT id FROM tokens WHERE expires > 'now'", "SELECT extract(year FROM date 'today')",
		"SELECT this_year()", "SELECT cutoff()", "SELECT tick()", "SELECT '2001-01-01'::past",
		"SELECT gen_random_uuid()", "SELECT id FROM tokens ORDER BY random()", "SELECT id FROM tokens TABLESAMPLE BERNOULLI (50)",
	} {
		brief[sql] = query(sql)
	}
	lasting := map[string]loader{
		"asked for": func(ctx context.Context) (string, error) {
			larder.SetTTL(ctx, time.Hour)
			return query("SELECT id FROM live")(ctx)
		},
		"a time":           query("SELECT id FROM tokens WHERE expires > $1", time.Now()),
		"a date's Valuer":  query("SELECT id FROM tokens WHERE day < $1::text::date", word("2001-01-01")),
		"a word":           query("SELECT id FROM tokens WHERE tab = $1", "today"),
		"a constant word":  query("SELECT id FROM tokens WHERE tab = 'today'"),
		"age of two times": query("SELECT age(expires, day) FROM tokens"),
		"unaccent":         query("SELECT unaccent(tab) FROM tokens"),
	}
	check := func(loads map[string]loader, wantLoaded bool) {
		t.Helper()
		for key, load := range loads {
			if _, loaded := s.get(key, load); loaded != wantLoaded {
				t.Errorf("%s: loaded is %v\n%s", key, loaded, s.log.String())
			}
		}
	}
	for _, wantLoaded := range []bool{true, false} {
		check(brief, wantLoaded)
		check(lasting, wantLoaded)
	}
	// In steps, since a follower that has heard nothing for CommitLag drops every entry.
	for range 11 {
		addon.Of(s.client).Simulator().Advance(commitLag / 10)
		noError(t, s.tracker.Sync(t.Context()))
	}
	check(brief, true)
	check(lasting, false)
	if n := strings.Count(s.log.String(), fmt.Sprintf("query=%q reason=%q", "SELECT id FROM live", "it calls now")); n != 1 {
		t.Errorf("said %d times\n%s", n, s.log.String())
	}
}
