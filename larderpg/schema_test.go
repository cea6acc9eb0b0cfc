package larderpg_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/larderpg"
)

func TestAChangeOfSchemaEndsOnlyTheEntriesThatItCanAffect(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE TYPE mood AS ENUM ('ok'); CREATE FUNCTION unused() RETURNS int RETURN 1;
		CREATE FUNCTION rate() RETURNS int IMMUTABLE RETURN 1;
		CREATE FUNCTION taxed(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 * rate(); END';
		CREATE VIEW shouted AS SELECT upper(name) FROM brands WHERE id = 1; CREATE TABLE labels AS SELECT 'A'::varchar AS label`)
	s.expect("plain", selecting(s.pool, "SELECT upper FROM shouted WHERE (upper <> '')"), []string{
		"CREATE OR REPLACE FUNCTION unused() RETURNS int RETURN 2",
		"ALTER TYPE mood ADD VALUE 'bad'",
		"CREATE EXTENSION citext",
		"CREATE SCHEMA tenant; CREATE TABLE tenant.brands (LIKE brands); CREATE TYPE tenant.mood AS ENUM ()",
		"GRANT USAGE ON SCHEMA tenant TO pg_monitor",
	}, []string{"CREATE SCHEMA postgres; CREATE VIEW postgres.shouted AS SELECT 'own' AS upper"})
	s.expect("folded", selecting(s.pool, "SELECT taxed(3)"), []string{"DROP FUNCTION unused"},
		[]string{"CREATE OR REPLACE FUNCTION public.rate() RETURNS int IMMUTABLE RETURN 2"})
	s.write("CREATE FUNCTION doubled(int) RETURNS int IMMUTABLE RETURN $1 * 2")
	s.expect("as a field", selecting(s.pool, "SELECT (id).doubled FROM brands"), nil,
		[]string{"CREATE OR REPLACE FUNCTION doubled(int) RETURNS int IMMUTABLE RETURN $1 + $1"})
	s.expect("by hand", func(ctx context.Context) (string, error) {
		if err := s.tracker.Depend(ctx, "SELECT * FROM brands"); err != nil {
			return "", err
		}
		return selecting(s.pool, "SELECT brand_name(1)")(larderpg.Untracked(ctx))
	}, nil, []string{"CREATE OR REPLACE FUNCTION public.brand_name(int) RETURNS text RETURN 'other'"})
	s.expect("overloaded", selecting(s.pool, "SELECT lower(label) FROM labels"), nil,
		[]string{"CREATE FUNCTION lower(varchar) RETURNS text IMMUTABLE RETURN 'mine'"})
	s.expect("listed", selecting(s.pool, "SELECT enum_range(NULL::mood)::text"), nil, []string{"ALTER TYPE mood ADD VALUE 'odd'"})

	later := s.attach(s.url, func(c *pgx.ConnConfig) { c.RuntimeParams["search_path"] = `Early-One , "La""te",public` })
	s.expect("hidden", selecting(later, "SELECT count(*) FROM reviews"), []string{"CREATE TABLE tenant.reviews ()"}, []string{
		`CREATE SCHEMA "La""te"; CREATE TABLE "La""te".reviews ()`,
		`CREATE SCHEMA "early-one"; CREATE TABLE "early-one".reviews ()`,
	})
}
