package pgfollow

import (
	"testing"
)

// fillOther makes a transaction outgrow decodingMemory, so that the server sends it before its commit.
const fillOther = "INSERT INTO other SELECT repeat('x', 1500) FROM generate_series(1, 4000)"

// largeWorld has a table, other, that is not installed.
func largeWorld(t *testing.T) *world {
	w := ownWorld(t, "logical_decoding_work_mem=64kB").asFirstReleased()
	w.exec("CREATE TABLE other (body text)")
	return w
}

func TestALargeTransactionPassesByWithoutBeingBuffered(t *testing.T) {
	w := largeWorld(t)
	p := w.synced(Config{})
	p.warm()
	large := w.begin("UPDATE items SET n = 1 WHERE id = 1;" + fillOther)
	w.exec("UPDATE items SET n = 1 WHERE id = 2")
	p.reloads(1)
	w.must(large.Commit(t.Context()))
	p.reloads(1)
	w.eventually("the slot's figures", func() bool {
		return w.number("SELECT coalesce(sum(stream_txns + spill_txns), 0) FROM pg_stat_replication_slots") > 0
	})
	if spilled := w.number("SELECT sum(spill_bytes) FROM pg_stat_replication_slots"); spilled > 0 {
		t.Errorf("the server wrote %d bytes to disk", spilled)
	}

	large = w.begin("UPDATE items SET n = 2;" + fillOther)
	p.reloads(0)
	w.must(large.Rollback(t.Context()))
	p.reloads(0)
}

func TestAShapeRegisteredDuringALargeTransactionHearsOfItsEarlierRows(t *testing.T) {
	w := largeWorld(t)
	p := w.synced(Config{})
	large := w.begin("UPDATE items SET n = 1 WHERE id = 1;" + fillOther)
	p.warm()
	w.must(large.Commit(t.Context()))
	p.sync()
	p.readAll()
}

func TestALargeTransactionOutlivesALeader(t *testing.T) {
	w := largeWorld(t)
	leader, p := w.pair(Config{})
	large := w.begin("UPDATE items SET n = 1 WHERE id = 1;" + fillOther)
	p.sync()
	leader.proxy.Cut()
	p.reloads(0)
	w.must(large.Commit(t.Context()))
	p.reloads(1)
}

// The stream describes a table once for a large transaction, and not again after its commit.
func TestALargeTransactionsColumnsCountOnlyIfItCommits(t *testing.T) {
	w := largeWorld(t)
	p := w.synced(Config{})
	p.warm()
	const change = "ALTER TABLE items DROP owner; UPDATE items SET n = n + 1 WHERE id = 1;" + fillOther
	for _, step := range []struct{ sql, end string }{
		{change, "ROLLBACK"},
		{"SAVEPOINT s;" + change, "ROLLBACK TO s; COMMIT"},
		{change, "COMMIT"},
	} {
		w.exec("UPDATE items SET views = views + 1 WHERE id = 2")
		large := w.begin(step.sql)
		w.exec("SELECT pg_logical_emit_message(true, 'flush', '')")
		_, err := large.Exec(t.Context(), step.end)
		w.must(err)
		w.must(large.Commit(t.Context()))
		p.warm()
		w.exec("UPDATE items SET n = n + 1 WHERE id = 2")
		p.reloads(1)
	}
}
