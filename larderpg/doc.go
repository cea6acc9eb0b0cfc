// Package larderpg caches PostgreSQL's answers with no calls to Invalidate. It records
// what each query read, follows the write-ahead log, and invalidates exactly the entries
// that a commit affects, whichever program made it.
//
// Prepare the database once, with `larder postgres install --all` or [Install], and [Open] a
// [Tracker]. Then take a cached handle from [Tracker.OpenDB] or [Tracker.NewPool], and use it
// in place of your *sql.DB or pgx pool. Typed caches' loaders may query through a handle, or
// through any connection that has been given to [Tracker.Attach].
//
// Once a commit on such a connection has returned, no process serves what it changed.
// Another program's commit is seen within [Config.CommitLag]. A result whose inputs cannot be
// followed is returned and not stored.
//
// It needs PostgreSQL 15 or later with wal_level = logical, and no extension or
// superuser. The manual's pages on cached handles and on tracking have the limits and the costs.
package larderpg
