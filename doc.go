// Package larder puts an in-process cache and Redis in front of a database, with
// a stated bound on staleness.
//
// [Open] a [Client], make a [Cache] with [New] and a loader, and read with
// [Cache.Get]. On PostgreSQL, package larderpg keeps entries right by itself, and
// can cache the queries of a *sql.DB or a pgx pool with no loader at all.
// Elsewhere, call [Cache.Invalidate] after each commit. There is no Set, because a
// value set by hand can overwrite a newer one; [Cache.Write] caches what a commit
// returns.
//
// # Promises
//
//   - Once an invalidation has returned nil, a Get that starts afterwards never
//     returns the older value in the same process, nor in any process from
//     [Config].MaxLag later. That holds with slow loaders, cut or silent
//     connections, paused processes, eviction, FLUSHALL, restart and failover.
//   - With package larderpg or outbox, the bound counts from the commit,
//     whichever program wrote and whatever crashed.
//   - While Redis is healthy and nothing invalidates a key, one load of it runs in
//     the whole fleet.
//   - Redis failing never fails a Get. A silent Redis delays it by [Config].Timeout.
//   - Every tier returns the same value, and never another key's.
//
// They assume a loader that reads committed, current data, and one Redis primary
// at a time. docs/guarantees.md in the repository has every limit.
//
// # What an invalidation covers
//
// A [Ref] names a key, a tag or a whole cache. An entry gets tags from
// [Options].Tags or [DependsOn], and depends on whatever its loader reads from
// other caches of the same Client, so a page built from cached products ends
// with any of them.
//
// # Values are shared
//
// Callers get the same value, so they must not change what its maps, slices and
// pointers refer to, unless [Options].Clone is set. A value that the [Codec] does not
// bring back exactly is kept in the process that loaded it, and not in Redis.
package larder
