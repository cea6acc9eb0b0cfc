package events

import (
	"context"
	"testing"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const mib = 1 << 20

func TestUnrelatedInvalidationsLeaveEntriesInRedis(t *testing.T) {
	testserver.SkipIfShort(t)
	server := testserver.StartRedis(t)
	f := newFleet(t, server.URL(), size(200, 3000))
	writer, running := f.join(), f.join()
	readAll(allCaches, writer)
	addon.Of(writer.client).Simulator().FlushWitnesses(t.Context())
	memory, held := server.InfoInt("memory", "used_memory"), server.Client().DBSize(t.Context()).Val()

	// A process remembers 262,144 Refs at most. Some entries change before it forgets, and some after.
	unrelated := size(300_000, 2_000_000)
	writer.change(append(itemKeys(f.ids[:10]), tags(f.ids[10:20])...)...)
	for sent := 0; sent < unrelated; sent += 50_000 {
		writer.flood(50_000)
		running.sync()
	}
	writer.change(tags(f.ids[20:30])...)

	if grown := server.InfoInt("memory", "used_memory") - memory; grown > 8*mib {
		t.Errorf("Redis grew by %d bytes, and the log is to be about 4 MiB", grown)
	}
	if now := server.Client().DBSize(t.Context()).Val(); now > held {
		t.Errorf("Redis went from %d keys to %d", held, now)
	}
	onePercent := 2 * len(f.ids) / 100
	outcome{english.Sprintf("%d unrelated invalidations, then a new process", unrelated), 3 * len(f.ids), 60, readAll(allCaches, f.join()), onePercent}.judge(t)
	if loads := readAll(allCaches, running); loads > onePercent {
		t.Errorf("a process that had followed them all made %d loads", loads)
	}
}

// A member that starts after the log has lost a record has no mark for it.
func TestEveryKindOfChangeHoldsBeyondTheFloor(t *testing.T) {
	parallel(t)
	server := testserver.StartRedis(t)
	f := newFleet(t, server.URL(), 30)
	storer, changer := f.join(), f.join()
	write := func() {
		f.source.Commit(service.Key(service.Item, 0))
		_, err := changer.caches[service.Item].Write(t.Context(), 0, func(context.Context) (int, error) {
			return f.source.Value(service.Item, 0), nil
		})
		must(t, err)
	}
	for _, change := range []func(){
		func() { changer.change(itemKeys(f.ids[:10])...) },
		func() { changer.change(tags(f.ids[:10])...) },
		func() { changer.change(service.Clear(service.Tagged)) },
		write,
	} {
		readAll(allCaches, storer)
		change()
		storer.flood(1)
		changer.sync()
		do(t, server, "xtrim", f.logKey(), "maxlen", 0)
		storer.flood(1)
		readAll(allCaches, f.join())
	}
}

// Whichever keys Redis evicts, what is left proves nothing false.
func TestEvictionBeyondTheFloorServesNothingInvalidated(t *testing.T) {
	parallel(t)
	server := testserver.StartRedis(t)
	f := newFleet(t, server.URL(), 40)
	writer := f.join()
	for round := range 4 {
		readAll(allCaches, writer)
		writer.change(tags(f.ids[:20])...)
		all, err := server.Client().Keys(t.Context(), "*{*").Result()
		must(t, err)
		for i, key := range all {
			if i%2 == round%2 && key != f.logKey() && key != f.namespace+":{"+f.namespace+"}:meta" {
				do(t, server, "del", key)
			}
		}
		// These entries have the dependencies of pages that are still in Redis, and stale.
		writer.read(f.ids[:10], service.Tagged)
		do(t, server, "xtrim", f.logKey(), "maxlen", 0)
		readAll([]string{service.Page, service.Tagged}, f.join())
	}
}
