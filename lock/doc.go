// Package lock gives named locks that one holder has at a time, across a fleet.
//
// [New] keeps the locks in the client's Redis, or in the process if the client
// has none. [NewPostgres] uses PostgreSQL advisory locks. All three are used in
// the same way: [Locker.Do] runs a function under a lock, [Locker.Lock] waits
// for one and [Locker.TryLock] does not wait.
//
// A lock on a server can be lost while its holder still runs: Redis fails over,
// the network is cut, the process is paused. There are two defences. The
// holder's context is cancelled, which stops work that is awake to notice. And
// each holder has a fencing number above that of every earlier one, so that a
// database can refuse a write from a holder that noticed too late.
//
// Locks are not reentrant, and waiters are not served in order.
package lock
