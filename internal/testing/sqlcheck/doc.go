// Package sqlcheck is the differential checker of tracking. Its tests make seeded
// random schemas, queries, writes and changes of schema, and after each write
// compare every cached result with the database's.
package sqlcheck
