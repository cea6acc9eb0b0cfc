package pgfollow

import (
	"context"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

func TestANewTableIsFollowedWithNoCommand(t *testing.T) {
	bothInstalls(t, func(t *testing.T, w *world) {
		p := w.synced(Config{})
		p.warm()
		w.exec("CREATE TABLE later (id int PRIMARY KEY)")
		shape := pgshape.New(w.oid("later"), nil, nil, true)
		w.eventually("the table to be accepted", func() bool { return p.f.Register(t.Context(), shape) == nil })
		if refs := p.refsOf("INSERT INTO later VALUES (1)"); !refs[p.f.src.Ref(shape.Group(), "")] {
			t.Errorf("got %v", refs)
		}
		p.reloads(0)
	})
}

func TestWithoutATriggerTheLeaderMakesWritesWorkAgain(t *testing.T) {
	w := ownWorld(t).withoutTrigger()
	p := w.synced(Config{})
	reader := w.begin("SELECT FROM items") // makes the first attempts fail
	w.exec("CREATE PUBLICATION other FOR TABLE items (id, n)")
	w.eventually("the leader to wait for the table", func() bool {
		return w.number("SELECT count(*) FROM pg_locks WHERE relation = 'items'::regclass AND NOT granted") > 0
	})
	w.must(reader.Rollback(t.Context()))
	w.eventually("an UPDATE to work", func() bool {
		_, err := w.pool.Exec(t.Context(), "UPDATE items SET n = 1 WHERE id = 1")
		return err == nil
	})
	p.warm()
}

// awaitAnnounced returns once the leader relies on the event trigger. That shows as a Sync
// that succeeds while the catalog of enums cannot be read.
func (p *process) awaitAnnounced() {
	p.eventually("the leader to rely on the trigger", func() bool {
		p.sync()
		lock := p.begin("LOCK pg_enum")
		defer func() { p.must(lock.Rollback(p.Context())) }()
		return p.syncWithin(time.Second) == nil
	})
}

func TestWithATriggerAnOwnWriteAsksNothingOfTheCatalogs(t *testing.T) {
	w := ownWorld(t, "autovacuum=off")
	p := w.synced(Config{Patience: time.Minute})
	p.warm()
	p.awaitAnnounced()
	// The leader also looks at that catalog by the clock, and then it takes another try.
	w.eventually("a write to be confirmed while a catalog is locked", func() bool {
		p.sync()
		lock := p.begin("LOCK pg_event_trigger")
		defer func() { p.must(lock.Rollback(p.Context())) }()
		late := p.f.Stats().LateCommits
		p.write(p)
		return p.f.Stats().LateCommits == late
	})
}

// A function leaves no other sign than the trigger's message.
func TestAnAnnouncedChangeHoldsBackTheWatermarkUntilItIsRead(t *testing.T) {
	w := ownWorld(t, "synchronous_standby_names=nobody", "synchronous_commit=local")
	w.exec("CREATE FUNCTION title(items) RETURNS text RETURN 'a'")
	p := w.synced(Config{Patience: time.Minute})
	p.warm()
	p.awaitAnnounced()
	committed := make(chan error)
	go func() {
		_, err := w.pool.Exec(context.Background(),
			"BEGIN; SET LOCAL synchronous_commit = on; CREATE OR REPLACE FUNCTION title(items) RETURNS text RETURN 'b'; COMMIT")
		committed <- err
	}()
	const waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	w.eventually("the commit to be in the WAL", func() bool { return w.number("SELECT count(*) "+waiting) == 1 })
	if p.syncWithin(300*time.Millisecond) == nil {
		t.Error("Sync passed a change that is not visible")
	}
	w.exec("SELECT pg_cancel_backend(pid) " + waiting)
	w.must(<-committed)
	p.reloads(rows)
}

func TestAChangeThatBeganBeforeTheTriggerIsNotMissed(t *testing.T) {
	w := ownWorld(t)
	w.exec("CREATE FUNCTION title(items) RETURNS text RETURN 'a'; ALTER EVENT TRIGGER larder_tracking_end DISABLE")
	p := w.synced(Config{})
	p.warm()
	migration := w.begin("CREATE OR REPLACE FUNCTION title(items) RETURNS text RETURN 'b'")
	w.exec("ALTER EVENT TRIGGER larder_tracking_end ENABLE ALWAYS")
	for range 3 {
		p.reloads(0)
	}
	w.must(migration.Commit(t.Context()))
	p.reloads(rows)
}

func TestAStrangersAnnouncementEndsNothing(t *testing.T) {
	w := ownWorld(t)
	p := w.synced(Config{})
	forger := w.stranger()
	p.warm()
	forger.exec("SELECT pg_logical_emit_message(true, $1, 'x'), pg_logical_emit_message(false, $1, 'x')", pginstall.SchemaMessage)
	p.reloads(0)
}
