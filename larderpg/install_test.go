package larderpg_test

import (
	"testing"

	"github.com/larder-cache/larder/larderpg"
)

func TestANewTableAndANewPartitionAreCachedWithNoCommand(t *testing.T) {
	t.Parallel()
	s := newShop(t, "CREATE TABLE events (id int, n int) PARTITION BY LIST (id)")
	s.write("CREATE TABLE notes (id int, n int); CREATE TABLE ones PARTITION OF events FOR VALUES IN (1)")
	for _, table := range []string{"notes", "events"} {
		s.expect(table, selecting(s.pool, "SELECT n FROM "+table+" WHERE id = 1"),
			[]string{"INSERT INTO notes VALUES (2, 2)"},
			[]string{"INSERT INTO " + table + " VALUES (1, 1)", "UPDATE " + table + " SET n = 3 WHERE id = 1"})
	}
}

func TestATableWithLargeValuesIsCachedOnItsKeyUnlessFullIsAskedFor(t *testing.T) {
	t.Parallel()
	s := newShop(t, `CREATE TABLE files (id int PRIMARY KEY, name text, downloads int, body text);
		INSERT INTO files SELECT 1, 'a', 0, string_agg(md5(n::text), '') FROM generate_series(1, 10000) n;
		INSERT INTO files VALUES (2, 'b', 0, '')`)
	const count = "UPDATE files SET downloads = downloads + 1 WHERE id = "
	load := selecting(s.pool, "SELECT name FROM files WHERE id = 1")
	s.expect("on its key", load, []string{count + "2"}, []string{count + "1"})

	noError(t, larderpg.Install(t.Context(), s.other, larderpg.InstallOptions{Full: []string{"files"}}))
	s.write("SELECT")
	s.expect("full", load, []string{count + "1"}, []string{"UPDATE files SET name = 'c'"})
}
