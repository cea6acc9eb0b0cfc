package pgtext

import (
	"strings"
	"testing"
)

func TestTargets(t *testing.T) {
	for sql, want := range map[string]string{
		`-- name: Add :one` + "\n" + `INSERT INTO Shop."Log" (a) VALUES ('update x') RETURNING *;`: "Log",
		`insert into t select * from u on conflict (id) do update set a = 1`:                       "t",
		`UPDATE ONLY db.public.t SET a = (SELECT 1 FROM u FOR NO KEY UPDATE)`:                      "t",
		`DELETE FROM t USING u`: "t",
		`MERGE INTO t USING u ON true WHEN MATCHED THEN UPDATE SET a = 1 WHEN MATCHED THEN DELETE`:     "t",
		`WITH gone AS (DELETE FROM b RETURNING *), c AS (UPDATE c SET n = 1) INSERT INTO a TABLE gone`: "a b c",
		`COPY "public"."t" FROM STDIN`:               "t",
		`COPY (DELETE FROM t RETURNING *) TO STDOUT`: "",
		`UPDATE ONLY (t) SET a = 1`:                  "",
		`DELETE FROM t; CALL p()`:                    "",
		`TRUNCATE t CASCADE`:                         "",
		`SELECT f()`:                                 "",
		``:                                           "",
	} {
		if got := strings.Join(Split(sql).Targets(), " "); got != want {
			t.Errorf("%s: got %q, want %q", sql, got, want)
		}
	}
}
