// Package larderpg keeps caches right with no calls to Invalidate. It records what
// each loader's SQL read, follows PostgreSQL's write-ahead log, and ends exactly the
// entries that a commit affects, whichever program made it.
//
// Prepare the database once, with `larder postgres install --all` or [Install]. Then
// [Open] a [Tracker], and attach it to the configuration of the connections that
// loaders use.
//
// An entry is not served more than [Config.CommitLag] after a commit that could
// change it, and never after a commit that its own process made on an attached
// connection. A result whose inputs cannot be followed is returned and not stored,
// and one that reads the clock lasts CommitLag at most.
//
// It needs PostgreSQL 15 or later with wal_level = logical, and no extension, trigger
// or superuser. The manual's page on tracking has the limits and the costs.
package larderpg
