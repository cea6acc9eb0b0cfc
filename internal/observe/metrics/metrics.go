// Package metrics lists what larderprom and larderotel export, and reads it.
package metrics

import (
	"context"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/writebehind"
)

// Kind says how a metric changes.
type Kind bool

// A Counter never falls.
const (
	Counter Kind = true
	Gauge   Kind = false
)

// Units, as OpenTelemetry writes them.
const (
	Seconds = "s"
	Bytes   = "By"
)

// NamespaceLabel is on every series. Kubernetes has taken plain "namespace".
const NamespaceLabel = "larder.namespace"

// A Metric is named as OpenTelemetry names them.
type Metric struct {
	Name   string
	Kind   Kind
	Unit   string
	Help   string
	Labels []string // NamespaceLabel first
}

// A Sample is the value of one series.
type Sample struct {
	Metric *Metric
	Labels []string // a value for each of Metric.Labels
	Value  float64
}

// A row is a Metric that is read from a T.
type row[T any] struct {
	name  string
	kind  Kind
	unit  string
	help  string
	value func(T) float64
}

// A table is the metrics of a T, which share their labels.
type table[T any] struct {
	metrics []*Metric
	rows    []row[T]
}

func newTable[T any](labels []string, rows []row[T]) table[T] {
	t := table[T]{rows: rows}
	for _, r := range rows {
		t.metrics = append(t.metrics, &Metric{"larder." + r.name, r.kind, r.unit, r.help, append([]string{NamespaceLabel}, labels...)})
	}
	return t
}

func (t table[T]) read(samples []Sample, from T, labels ...string) []Sample {
	for i, r := range t.rows {
		samples = append(samples, Sample{t.metrics[i], labels, r.value(from)})
	}
	return samples
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

type (
	client  = larder.Stats
	cache   = larder.CacheStats
	journal = writebehind.Backlog
	writer  = insight.Journal
	tracker = insight.Tracker
	queries = insight.QueryTotals
	outbox  struct {
		rows   int64
		oldest time.Duration
	}
)

// OutboxFunc measures the outbox. Taking a function keeps pgx out of programs that have none.
type OutboxFunc = func(context.Context) (rows int64, oldest time.Duration, err error)

var clientTable = newTable(nil, []row[client]{
	{"breaker.open", Gauge, "", "1 while reads bypass Redis.", func(s client) float64 { return oneIf(s.BreakerOpen) }},
	{"sync.age", Gauge, Seconds, "Time since the process proved that it knew of every invalidation.", func(s client) float64 { return s.SyncAge.Seconds() }},
	{"outbox.lag", Gauge, Seconds, "Time since a relay proved that it had published every commit; 0 until one has.", func(s client) float64 { return s.OutboxLag.Seconds() }},
	{"invalidation.delay", Gauge, Seconds, "Time that the latest invalidation took from Redis to this process.", func(s client) float64 { return s.InvalidationDelay.Seconds() }},
	{"invalidations", Counter, "", "Refs that this process invalidated.", func(s client) float64 { return float64(s.Invalidations) }},
	{"pending_invalidations", Gauge, "", "Refs whose invalidation is being retried.", func(s client) float64 { return float64(s.PendingInvalidations) }},
	{"redis.errors", Counter, "", "Calls to Redis that failed or timed out.", func(s client) float64 { return float64(s.RedisErrors) }},
	{"resets", Counter, "", "Times that all local entries were dropped.", func(s client) float64 { return float64(s.Resets) }},
})

var hitTable = newTable([]string{"cache", "tier"}, []row[int64]{
	{"cache.hits", Counter, "", "Reads that a tier answered.", func(n int64) float64 { return float64(n) }},
})

var cacheTable = newTable([]string{"cache"}, []row[cache]{
	{"cache.misses", Counter, "", "Reads that no tier answered.", func(s cache) float64 { return float64(s.Misses) }},
	{"cache.stale_hits", Counter, "", "Hits on an entry past its TTL.", func(s cache) float64 { return float64(s.StaleHits) }},
	{"cache.loads", Counter, "", "Calls of the loader, with refreshes and audits.", func(s cache) float64 { return float64(s.Loads) }},
	{"cache.load.errors", Counter, "", "Loads that failed.", func(s cache) float64 { return float64(s.LoadErrors) }},
	{"cache.load.time", Counter, Seconds, "Time spent in loads.", func(s cache) float64 { return s.LoadTime.Seconds() }},
	// It falls when loads get quicker, so it is no counter.
	{"cache.time_saved", Gauge, Seconds, "Hits so far times the mean time to load a key.", func(s cache) float64 { return s.TimeSaved.Seconds() }},
	{"cache.unstorable", Counter, "", "Values that were too large, or that the codec cannot carry.", func(s cache) float64 { return float64(s.Unstorable) }},
	{"cache.unreadable", Counter, "", "Entries in Redis that did not decrypt or decode.", func(s cache) float64 { return float64(s.Unreadable) }},
	{"cache.entries", Gauge, "", "Entries in the local tier.", func(s cache) float64 { return float64(s.Entries) }},
	{"cache.size", Gauge, Bytes, "Encoded size of the local tier; 0 without Options.MaxBytes.", func(s cache) float64 { return float64(s.Bytes) }},
	{"cache.evictions", Counter, "", "Local entries dropped to make room.", func(s cache) float64 { return float64(s.Evictions) }},
	{"cache.audits", Counter, "", "Hits that the auditor checked.", func(s cache) float64 { return float64(s.Audits) }},
	{"cache.mismatches", Counter, "", "Stale entries that the auditor found.", func(s cache) float64 { return float64(s.Mismatches) }},
})

var trackerTable = newTable([]string{"database"}, []row[tracker]{
	{"tracker.following", Gauge, "", "1 while the database's changes arrive within CommitLag.", func(t tracker) float64 { return oneIf(t.Following()) }},
	{"tracker.leading", Gauge, "", "1 in the process that streams the WAL.", func(t tracker) float64 { return oneIf(t.Leading) }},
	{"tracker.trial", Gauge, "", "1 while cached handles answer every read from the database.", func(t tracker) float64 { return oneIf(t.Trial) }},
	{"tracker.lag", Gauge, Seconds, "Time since the process knew of every commit.", func(t tracker) float64 { return t.Lag.Seconds() }},
	{"tracker.changes", Counter, "", "Changed rows that this process decoded.", func(t tracker) float64 { return float64(t.Changes) }},
	{"tracker.gaps", Counter, "", "Times that all the database's entries were ended.", func(t tracker) float64 { return float64(t.Gaps) }},
	{"tracker.late_commits", Counter, "", "Own writes that the leader did not confirm, so that they waited for leases to end.", func(t tracker) float64 { return float64(t.LateCommits) }},
})

// No query becomes a label, so the number of series does not grow with them.
var queryTable = newTable(nil, []row[queries]{
	{"tracker.queries", Counter, "", "Statements that were run to load an entry.", func(t queries) float64 { return float64(t.Runs) }},
	{"tracker.unstored_queries", Counter, "", "Statements that kept a result from being stored.", func(t queries) float64 { return float64(t.NotStored) }},
	{"query.hits", Counter, "", "Reads that cached handles answered from the cache, or in a trial would have.", func(t queries) float64 { return float64(t.Hits) }},
	{"query.passed", Counter, "", "Reads that cached handles left to the database.", func(t queries) float64 { return float64(t.Passed) }},
	{"query.reloads", Counter, "", "Statements run again because a change had ended their entry.", func(t queries) float64 { return float64(t.Reloads) }},
	{"query.unchanged_reloads", Counter, "", "Reloads by cached handles that brought nothing new.", func(t queries) float64 { return float64(t.Unchanged) }},
	{"query.wrong_answers", Counter, "", "Answers that would have been wrong, had a trial served them.", func(t queries) float64 { return float64(t.Wrong) }},
	{"query.saved", Counter, Seconds, "Time of the database that the hits of cached handles saved.", func(t queries) float64 { return t.Saved.Seconds() }},
	{"query.cost", Counter, Seconds, "Time of Larder's own statements, and of the waits that it put on writers.", func(t queries) float64 { return t.Cost.Seconds() }},
})

var writerTable = newTable([]string{"cache"}, []row[writer]{
	{"writebehind.failed_writes", Counter, "", "Writes of this process that the journal did not confirm.", func(w writer) float64 { return float64(w.FailedWrites) }},
	{"writebehind.losses", Counter, "", "Times that Redis was found to have lost unflushed writes.", func(w writer) float64 { return float64(w.Losses) }},
})

var sourceTable = newTable([]string{"source"}, []row[bool]{
	{"backlog.up", Gauge, "", "1 if the backlog could be read.", oneIf},
})

var outboxTable = newTable(nil, []row[outbox]{
	{"outbox.rows", Gauge, "", "Outbox rows that wait for a relay.", func(b outbox) float64 { return float64(b.rows) }},
	{"outbox.oldest", Gauge, Seconds, "Age of the oldest waiting outbox row.", func(b outbox) float64 { return b.oldest.Seconds() }},
})

var journalTable = newTable([]string{"cache"}, []row[journal]{
	{"writebehind.pending", Gauge, "", "Keys with unflushed writes.", func(b journal) float64 { return float64(b.Pending) }},
	{"writebehind.oldest", Gauge, Seconds, "Age of the oldest unflushed write.", func(b journal) float64 { return b.Oldest.Seconds() }},
	{"writebehind.dead_letters", Gauge, "", "Writes that are no longer retried.", func(b journal) float64 { return float64(b.DeadLetters) }},
})
