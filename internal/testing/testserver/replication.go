package testserver

import "path/filepath"

// replicationArgs make a primary write to its replicas every second even when
// idle, which is how awaitStream sees that the link works.
var replicationArgs = []string{"--repl-ping-replica-period", "1"}

// offset returns how much of the replication stream r has written or applied.
func (r *Redis) offset() int64 {
	r.tb.Helper()
	return r.InfoInt("replication", "master_repl_offset")
}

// Backup takes a snapshot with redis-cli --rdb, which poses as a replica.
func (r *Redis) Backup() {
	r.tb.Helper()
	cli := StartProcess(r.tb, nil, findProgram(r.tb, "redis-cli", "redis-cli"),
		"-u", r.URL(), "--rdb", filepath.Join(r.tb.TempDir(), "backup.rdb"))
	if cli.Wait() != 0 {
		r.tb.Fatalf("redis-cli --rdb: %s", cli.Output())
	}
}

// StartReplica starts a replica of r, and returns once it has every write made so far.
func (r *Redis) StartReplica() *Redis {
	r.tb.Helper()
	r.do("config", "set", "repl-ping-replica-period", 1)
	replica := newRedis(r.tb, replicationArgs)
	replica.startAs("--replicaof", loopback, r.port)
	replica.start()
	replica.awaitStream(r)
	return replica
}

// awaitOffset waits until r is linked to primary and has applied its stream up to offset.
func (r *Redis) awaitOffset(primary *Redis, offset int64) {
	r.tb.Helper()
	Eventually(r.tb, r.Addr()+" to catch up with "+primary.Addr(), func() bool {
		info, err := r.info("replication")
		return err == nil && info["master_port"] == primary.port && info["master_link_status"] == "up" && r.offset() >= offset
	})
}

// catchUp waits until r has every write that primary has acknowledged.
func (r *Redis) catchUp(primary *Redis) {
	r.tb.Helper()
	r.awaitOffset(primary, primary.offset())
}

// awaitStream waits until writes flow from primary to r. A link is reported up
// as soon as the snapshot is loaded, which can be a second earlier.
func (r *Redis) awaitStream(primary *Redis) {
	r.tb.Helper()
	r.awaitOffset(primary, 0)
	r.awaitOffset(primary, 1)
	r.catchUp(primary)
}

// stall lets r catch up and then drops its link to primary. It keeps trying to
// reconnect as a user that does not exist, so it remains a replica in good standing.
func (r *Redis) stall(primary *Redis) {
	r.tb.Helper()
	r.catchUp(primary)
	r.do("config", "set", "masteruser", "stalled", "masterauth", "stalled")
	r.do("client", "kill", "type", "master")
}

func (r *Redis) unstall() {
	r.tb.Helper()
	r.do("config", "set", "masteruser", "", "masterauth", r.password)
}

// startAs sets the arguments that r is given at each later start.
func (r *Redis) startAs(role ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.role = role
}
