package pgtext

import (
	"reflect"
	"testing"
)

func TestClassify(t *testing.T) {
	query := Statement{Reads: true, Plannable: true}
	for sql, want := range map[string]Statement{
		"-- name: Get :one\nSELECT 'a;b', $x$; DELETE$x$ /* ; /* ; */ ; */ FROM t;": query,
		`SELECT E'\'; DELETE' FROM t FOR UPDATE`:                                    query,
		"WITH d AS (DELETE FROM t) SELECT 1":                                        {Reads: true, Plannable: true, Writes: true},
		"SELECT 1 INTO t":                                                           {Reads: true, Plannable: true, Writes: true, Sets: true, Defines: true},
		"SELECT Set_Config('a', 'b', true)":                                         {Reads: true, Plannable: true, Sets: true},
		"begin isolation level repeatable read":                                     {Snapshot: true, Begins: true},
		"INSERT INTO t VALUES ($1)":                                                 {Writes: true},
		"INSERT INTO t VALUES ($1) RETURNING id":                                    {Writes: true},
		"SET LOCAL statement_timeout = 5":                                           {Sets: true},
		"SET LOCAL Search_Path = a":                                                 {Sets: true, Switches: true},
		"SET SESSION AUTHORIZATION a":                                               {Sets: true, Switches: true},
		"SET TIME ZONE 'UTC'":                                                       {Sets: true, Switches: true},
		"UPDATE users SET role = 'a'":                                               {Writes: true},
		"SELECT set_config($1, $2, true)":                                           {Reads: true, Plannable: true, Sets: true, Switches: true},
		"UPDATE t SET a = 1; COMMIT":                                                {Writes: true, Commits: true, Several: true},
		"COMMIT PREPARED 'x'":                                                       {Writes: true, Commits: true},
		"SET TRANSACTION SNAPSHOT '1'":                                              {Sets: true, Imports: true},
		"ALTER TABLE t ADD b int":                                                   {Writes: true, Sets: true, Defines: true},
		"-- ping":                                                                   {},
	} {
		if got := Classify(sql); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got %+v\nwant %+v", sql, got, want)
		}
	}
}

func TestOnlyALoneWriteIsPlain(t *testing.T) {
	for sql, want := range map[string]bool{"/* x */ Update t SET a = 1;\n": true, "DELETE FROM t; SET ROLE r": false, "SELECT 1 FROM t": false, "": false} {
		if IsPlainWrite(sql) != want {
			t.Errorf("%q: want %v", sql, want)
		}
	}
}

func TestMaskLeavesNoValue(t *testing.T) {
	got := Mask("SELECT \"A\" -- secret\n FROM t WHERE a IN ($1, $2, 3) AND b='secret' AND c = $$secret$$ AND d = E'se\\'cret' AND e = 'open secret")
	if want := `SELECT "A" FROM t WHERE a IN (?) AND b=? AND c = ? AND d = ? AND e = ?`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestMaskAllowsForQuotesEscapedByBackslash(t *testing.T) {
	for sql, want := range map[string]string{
		`SELECT 'it\'s secret', 'a\'secret' FROM t`:             "SELECT ?? ????? FROM t",
		`SELECT a FROM t WHERE a LIKE $1 ESCAPE '\' ORDER BY a`: "SELECT a FROM t WHERE a LIKE ? ESCAPE ? ORDER BY a",
	} {
		if got := Mask(sql); got != want {
			t.Errorf("got %s", got)
		}
	}
}

func TestAWriteUnderWithIsNoticed(t *testing.T) {
	const recursive = "WITH RECURSIVE r(id) AS (SELECT 1 UNION ALL SELECT id FROM r WHERE false) "
	for _, sql := range []string{
		"(WITH u AS (UPDATE t SET a = 1 RETURNING a) SELECT a FROM u)",
		recursive + "CYCLE id SET seen USING path UPDATE t SET a = 1",
		recursive + "SEARCH DEPTH FIRST BY id SET place DELETE FROM t",
	} {
		if !Classify(sql).Writes {
			t.Errorf("%s does not write", sql)
		}
	}
}

func TestOutlineEndsBeforeAnyValue(t *testing.T) {
	for sql, want := range map[string]string{
		`SELECT a, t.* FROM t WHERE a = 'O'Secret' AND b = 'D'Secret'`: "SELECT a, t.* FROM t WHERE …",
		`SELECT a FROM t WHERE a LIKE "secret"`:                        "SELECT a FROM t WHERE …",
		`/* secret */ INSERT INTO t (a) VALUES (secret)`:               "INSERT INTO t …",
		`SELECT 'it's secret'`:                                         "SELECT …",
		`SELECT missing FROM t`:                                        "SELECT missing FROM t",
	} {
		if got := Outline(sql); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
