package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
	"github.com/larder-cache/larder/lock"
	"github.com/larder-cache/larder/outbox"
)

func (e *exam) checkOutboxRights(ctx context.Context, user string) {
	// Tables are found in the catalog, since naming one needs rights on its schema.
	const sql = `
		WITH needed AS (
		    SELECT 'USAGE ON SCHEMA larder_outbox' AS what, has_schema_privilege(oid, 'USAGE') AS held
		      FROM pg_namespace WHERE nspname = 'larder_outbox'
		  UNION ALL
		    SELECT privilege || ' ON larder_outbox.' || relname, has_table_privilege(oid, privilege)
		      FROM (VALUES ('pending', 'SELECT'), ('pending', 'UPDATE'), ('pending', 'DELETE'), ('set_aside', 'INSERT')) n (name, privilege)
		      JOIN pg_class ON relname = name AND relnamespace = to_regnamespace('larder_outbox'))
		SELECT count(*) > 0, coalesce(string_agg(what, ', ' ORDER BY what) FILTER (WHERE NOT held), '') FROM needed`
	const check = "postgres.rights"
	var installed bool
	var missing string
	switch err := e.Postgres.QueryRow(ctx, sql).Scan(&installed, &missing); {
	case err != nil:
		e.add(check, unansweredByPostgres(err))
	case missing != "":
		e.add(check, found(Warning, "%s cannot run a relay: it lacks %s", user, missing).advise("grant those, unless relays use another role"))
	case installed:
		e.add(check, found(OK, "%s may run a relay", user))
	}
}

func (e *exam) checkOutbox(ctx context.Context, tracked bool) {
	status, err := outbox.ReadStatus(ctx, e.Postgres, e.Redis.Name, e.LegacyTables...)
	if err != nil {
		e.add("outbox.triggers", unansweredByPostgres(err))
		e.add("outbox.backlog", unansweredByPostgres(err))
		return
	}
	e.needsRelay = len(status.Triggers) > 0 || len(e.LegacyTables) > 0
	for _, trigger := range status.Triggers {
		if len(trigger.Problems) == 0 {
			e.add("outbox.triggers", e.checkCacheName(ctx, trigger.Trigger))
		}
		for _, problem := range trigger.Problems {
			e.add("outbox.triggers", found(Failed, "on %s: %s", trigger.Table, problem))
		}
	}
	for _, warning := range status.Warnings {
		e.add("outbox.triggers", found(Warning, "%s", warning))
	}
	if tracked && !status.Installed && !e.needsRelay {
		return
	}
	if !e.needsRelay && !tracked {
		f := found(Warning, "namespace %s has no triggers, so a change made outside the application invalidates nothing", e.Redis.Name).
			advise("run `larder outbox install --table TABLE --cache NAME --key COLUMNS`")
		if others := status.OtherNamespaces; len(others) > 0 {
			f.Advice += ", or check LARDER_NAMESPACE; this database has " + strings.Join(others, ", ")
		}
		if e.add("outbox.triggers", f); !status.Installed {
			return
		}
	}

	if b := status.Backlog; b.Oldest > overdue {
		e.add("outbox.backlog", found(Failed, "%s waiting, the oldest for %v; caches may be that stale", count(b.Rows, "row"), rounded(b.Oldest)).
			advise("start a relay, or read the log of the one that runs"))
	} else {
		e.add("outbox.backlog", found(OK, "%s waiting", count(b.Rows, "row")))
	}
	if status.SetAside > 0 {
		e.add("outbox.set-aside", found(Warning, "%s held text that is not a Ref", count(status.SetAside, "row")).
			advise("`larder outbox status` gives the reasons"))
	}
}

// checkCacheName judges a trigger that has no problem in PostgreSQL by whether
// Redis knows its cache. A namespace without entries says nothing either way.
func (e *exam) checkCacheName(ctx context.Context, trigger outbox.Trigger) Finding {
	const patience, sampleSize = 3 * time.Second, 1000
	sound := found(OK, "the trigger on %s is sound", trigger.Table)
	if trigger.Cache == "" || e.head.Epoch == 0 {
		return sound
	}
	prefix := e.Redis.Name + ":"
	keys, complete, err := e.Redis.Scan(ctx, Literal(prefix+trigger.Cache+":")+"*", 1, patience)
	if len(keys) > 0 {
		return sound
	}
	if err == nil && complete {
		keys, _, err = e.Redis.Scan(ctx, Literal(prefix)+"*", sampleSize, patience)
	}
	if err != nil || !complete {
		return found(Unchecked, "the trigger on %s is installed, but a search of Redis for its cache %q did not finish", trigger.Table, trigger.Cache)
	}
	var caches []string
	for _, key := range keys {
		if cache, _, ok := ref.SplitKey(strings.TrimPrefix(key, prefix)); ok && ref.CheckName(cache) == nil {
			caches = append(caches, cache)
		}
	}
	if len(caches) == 0 {
		sound.Detail += ", though Redis has no entries yet to confirm that there is a cache " + trigger.Cache
		return sound
	}
	return found(Warning, "the trigger on %s invalidates the cache %q, which has no entries in Redis", trigger.Table, trigger.Cache).
		advise("unless that cache is LocalOnly or unused, correct --cache; Redis has entries of %s", strings.Join(slices.Compact(caches), ", "))
}

// checkPublications warns of publications that take in Larder's tables by
// themselves. A subscriber stops at a change to a table that it lacks.
func (e *exam) checkPublications(ctx context.Context) {
	const check, sql = "postgres.publications", `
		SELECT coalesce(string_agg(pubname, ', ' ORDER BY pubname), '') FROM pg_publication p
		 WHERE puballtables OR EXISTS (
		     SELECT FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid
		      WHERE pnpubid = p.oid AND (nspname IN ('larder_outbox', current_schema())
		         OR n.oid IN (SELECT relnamespace FROM pg_class WHERE relname = 'larder_lock_fences_v1')))`
	var names string
	if err := e.Postgres.QueryRow(ctx, sql).Scan(&names); err != nil {
		e.add(check, unansweredByPostgres(err))
	} else if names != "" {
		e.add(check, found(Warning, "publication %s takes in new tables, and a subscriber stops if it lacks one that the first "+
			"PostgreSQL lock or the outbox has made", names).
			advise("on each subscriber, run `larder outbox install` if you use the outbox, and for locks: %s", lock.PostgresSchema))
	}
}

// checkRelay judges each outbox's watermark. It cannot tell which is this
// database's, so an old one is only a warning while another is recent.
func (e *exam) checkRelay() {
	const check, advice = "outbox.relay", "keep `larder relay --namespace %s` running, or an outbox.Relay in the application"
	ages := map[string]time.Duration{}
	for source, watermark := range e.head.Watermarks {
		if name, ok := strings.CutPrefix(source, store.OutboxSource("")); ok && watermark != 0 {
			ages[strings.TrimSpace("the outbox "+name)] = micros(e.head.Time - watermark)
		}
	}
	switch {
	case e.needsRelay && e.head.Epoch == 0:
		e.add(check, found(Unchecked, "there is no log to show a relay's progress").advise(advice, e.Redis.Name))
	case e.needsRelay && len(ages) == 0:
		e.add(check, found(Failed, "no relay has caught up with the outbox, so changes may not reach the caches").advise(advice, e.Redis.Name))
	}
	for _, which := range slices.Sorted(maps.Keys(ages)) {
		age := ages[which]
		if age <= overdue {
			e.add(check, found(OK, "a relay caught up with %s %v ago", which, age))
			continue
		}
		status := Warning // it may have been retired on purpose
		if e.needsRelay && slices.Min(slices.Collect(maps.Values(ages))) > overdue {
			status = Failed
		}
		e.add(check, found(status, "no relay has caught up with %s for %v", which, age).advise(advice, e.Redis.Name))
	}
}
