package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/doctor"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

func startSoundRedis(t *testing.T, args ...string) *testserver.Redis {
	return testserver.StartRedis(t, append([]string{"--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"}, args...)...)
}

// diagnoses checks one finding of the doctor, and that the exit status follows from them all.
func diagnoses(t *testing.T, env []string, check string, status doctor.Status, texts ...string) {
	t.Helper()
	o := runLarder(t, env, "doctor", "--json")
	report := decodeOutput[doctorReport](t, o.stdout)
	matched, failed := false, false
	for _, f := range report.Findings {
		matches := f.Check == check && f.Status == status
		for _, text := range texts {
			matches = matches && strings.Contains(f.Detail+" "+f.Advice, text)
		}
		matched, failed = matched || matches, failed || f.Status == doctor.Failed
	}
	if !matched || failed != (status == doctor.Failed) || report.OK == failed || (o.status != 0) != failed {
		t.Errorf("want %s to be %s with %q, got exit status %d and %s", check, status, texts, o.status, o.stdout)
	}
}

func redisDoes(t *testing.T, server *testserver.Redis, command string) {
	t.Helper()
	var args []any
	for _, word := range strings.Fields(command) {
		args = append(args, word)
	}
	if err := server.Client().Do(t.Context(), args...).Err(); err != nil {
		t.Fatalf("%s: %v", command, err)
	}
}

func TestDoctorPassesASoundRedisAndWritesNothing(t *testing.T) {
	t.Parallel()
	server := startSoundRedis(t)
	a := startShopApp(t, server.URL(), larder.Config{})
	a.load("42")
	awaitWitness(t, server)
	changes := func() string {
		return server.Client().InfoMap(t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	before := changes()
	a.run("doctor").succeeds("redis.version", "of 64.0 MiB", "volatile-lru", "may run every command", "unbroken", "0 failed, 0 not checked").
		hides("postgres").hides("persistence")
	a.run("inspect", "product:42", "--values").succeeds()
	startLarder(t, a.env, "watch").WaitForLine("watching")
	if after := changes(); before == "" || after != before {
		t.Errorf("Redis counted %q changes, and now %q", before, after)
	}
}

func TestDoctorNamesTheMemoryPolicyItsRiskAndABetterOne(t *testing.T) {
	t.Parallel()
	server := startSoundRedis(t)
	env := []string{"REDIS_URL=" + server.URL()}
	redisDoes(t, server, "config set maxmemory-policy allkeys-lru")
	diagnoses(t, env, "redis.policy", doctor.Warning, "allkeys-lru", "can evict the invalidation log", "volatile-lru")
	runLarder(t, env, "doctor", "--strict").fails("redis.policy: allkeys-lru")

	redisDoes(t, server, "set a b")
	redisDoes(t, server, "config set maxmemory 1")
	diagnoses(t, env, "redis.writes", doctor.Failed, "at maxmemory with nothing to evict")
	redisDoes(t, server, "config set maxmemory 32mb")
	diagnoses(t, env, "redis.evictions", doctor.Warning, "1 key evicted")
	redisDoes(t, server, "config set maxmemory-policy noeviction")
	diagnoses(t, env, "redis.policy", doctor.Warning, "noeviction", "refuse new entries", "volatile-lru")
	redisDoes(t, server, "setrange big 20000000 x")
	redisDoes(t, server, fmt.Sprint("config set maxmemory ", server.InfoInt("memory", "used_memory")+1<<20))
	diagnoses(t, env, "redis.memory", doctor.Warning, "nothing is evicted")
	redisDoes(t, server, "config set maxmemory 0")
	diagnoses(t, env, "redis.memory", doctor.Warning, "maxmemory is not set")
}

func TestDoctorFailsARedisThatLacksTheReplicasToTakeWrites(t *testing.T) {
	t.Parallel()
	server := startSoundRedis(t, "--min-replicas-to-write", "1")
	env := []string{"REDIS_URL=" + server.URL()}
	diagnoses(t, env, "redis.writes", doctor.Failed, "min-replicas-to-write", "bring a replica back")
	redisDoes(t, server, "config set min-replicas-to-write 0")
	diagnoses(t, env, "redis.writes", doctor.OK)
}

func TestDoctorTellsADeniedCheckFromAMissingRight(t *testing.T) {
	t.Parallel()
	server := startSoundRedis(t)
	startShopApp(t, server.URL(), larder.Config{})
	user := func(rules string) []string {
		redisDoes(t, server, "acl setuser app reset on >hunter2 "+rules)
		return []string{"REDIS_URL=redis://app:hunter2@" + server.Addr(), "LARDER_NAMESPACE=shop"}
	}
	env := user("~shop:* +@all -@dangerous -ping")
	runLarder(t, env, "doctor").succeeds("could not check  redis.policy", "unbroken").hides("hunter2")
	diagnoses(t, env, "redis.rights", doctor.Warning, "may not run INFO")
	diagnoses(t, user("~shop:* +@all -config"), "redis.policy", doctor.OK)
	diagnoses(t, user("~shop:* +@all -xadd -del"), "redis.rights", doctor.Failed, "DEL, XADD", "grant +del +xadd")
	diagnoses(t, user("~shop:{shop}:* +@all"), "redis.rights", doctor.Failed, "HGET", "~shop:*")
	diagnoses(t, user("~shop:* +@all -@scripting"), "redis.rights", doctor.Failed, "may not run scripts")

	// What the doctor asks for is enough for an application.
	rules := "~shop:* +eval +evalsha"
	advice := runLarder(t, user(rules), "doctor").fails().stdout
	_, advice, _ = strings.Cut(advice, "-> grant ")
	advice, _, _ = strings.Cut(advice, " on the keys")
	url := strings.TrimPrefix(user(rules + " " + advice)[0], "REDIS_URL=")
	redisDoes(t, server, "flushall")
	redisDoes(t, server, "acl log reset")
	a := startShopApp(t, url, larder.Config{})
	a.load("42")
	a.invalidate("product:42")
	a.overflowLog()
	a.load("42")
	if !startShopApp(t, url, larder.Config{}).cached("42") {
		t.Error("with the advised rights, a second process does not find the entry")
	}
	if denials, err := server.Client().Do(t.Context(), "acl", "log").Slice(); err != nil || len(denials) > 0 {
		t.Errorf("with the advised rights, Redis denied %v, %v", denials, err)
	}
}

func TestDoctorFailsAURLForTheWrongKindOfServer(t *testing.T) {
	t.Parallel()
	sentinel := testserver.StartSentinel(t, testserver.SentinelOptions{})
	diagnoses(t, []string{"REDIS_URL=" + sentinel.URL()}, "redis.role", doctor.OK, "1 replica")
	diagnoses(t, []string{"REDIS_URL=" + sentinel.Replica().URL()}, "redis.role", doctor.Failed, "replica", "primary")
	diagnoses(t, []string{"REDIS_URL=" + sentinel.Addr()}, "redis.version", doctor.Failed, "master_name")

	_, busPort, _ := net.SplitHostPort(testserver.FreeAddr(t))
	node := startSoundRedis(t, "--cluster-enabled", "yes", "--cluster-port", busPort)
	diagnoses(t, []string{"REDIS_URL=" + node.URL()}, "redis.role", doctor.Failed, "cluster=true")
}

func TestDoctorNoticesASlowRedisAndAnUnhealthyLog(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := startSoundRedis(t)
	proxy := testserver.StartProxy(t, server.Addr())
	proxy.Delay(60 * time.Millisecond)
	diagnoses(t, []string{"REDIS_URL=" + proxy.URL()}, "redis.connection", doctor.Warning, "Config.Timeout")

	a := startShopApp(t, server.URL(), larder.Config{KeepAcrossFailover: true})
	a.overflowLog()
	diagnoses(t, a.env, "redis.log", doctor.Warning, "reaches back only")
	redisDoes(t, server, "del shop:{shop}:log")
	diagnoses(t, a.env, "redis.log", doctor.Warning, "are missing")

	closeClient(a.client)
	redisDoes(t, server, "replicaof "+strings.Replace(testserver.FreeAddr(t), ":", " ", 1))
	redisDoes(t, server, "replicaof no one")
	a.run("invalidate", "product:1").succeeds() // and starts no epoch
	diagnoses(t, a.env, "redis.epoch", doctor.Warning, "KeepAcrossFailover")
}

func TestDoctorHoldsARedisWithAJournalToMore(t *testing.T) {
	t.Parallel()
	server := startSoundRedis(t)
	a := startShopApp(t, server.URL(), larder.Config{})
	carts, err := writebehind.New(a.client, "cart", func(context.Context, int) (int, error) { return 0, nil },
		func(context.Context, []writebehind.Write[int, int]) error { return writebehind.ErrRejected },
		writebehind.Options[int, int]{Interval: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	defer carts.Close(t.Context())
	if err := errors.Join(carts.Put(t.Context(), 1, 1), carts.Flush(t.Context()), carts.Put(t.Context(), 2, 2)); err != nil {
		t.Fatal(err)
	}
	a.run("doctor").succeeds("cart has 1 key unflushed\n", "cart has 1 write no longer retried", "appendonly is off")
	redisDoes(t, server, "zadd shop:{shop:cart}:journal:ages xx 1 cart:2")
	diagnoses(t, a.env, "writebehind.backlog", doctor.Warning, "the oldest for")

	redisDoes(t, server, "config set appendonly yes appendfsync no")
	diagnoses(t, a.env, "redis.persistence", doctor.Warning, "appendfsync everysec")
	redisDoes(t, server, "config set appendfsync everysec")
	diagnoses(t, a.env, "redis.persistence", doctor.OK)
	redisDoes(t, server, "acl setuser app on nopass ~shop:* +@all -config")
	asApp := []string{"REDIS_URL=redis://app:x@" + server.Addr(), "LARDER_NAMESPACE=shop"}
	diagnoses(t, asApp, "redis.persistence", doctor.Unchecked, "CONFIG GET")
	redisDoes(t, server, "acl setuser app -zadd")
	diagnoses(t, asApp, "redis.rights", doctor.Failed, "ZADD")

	redisDoes(t, server, "config set maxmemory-policy allkeys-lfu")
	diagnoses(t, a.env, "redis.policy", doctor.Failed, "allkeys-lfu can evict the write-behind journal", "volatile-lru")
}

func TestDoctorChecksTheOutboxWhenItIsGivenADatabase(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server := startSoundRedis(t)
	env, psql := newShop(t)
	env = append(env, startShopApp(t, server.URL(), larder.Config{}).env...)
	diagnoses(t, env, "outbox.triggers", doctor.Warning, "no triggers", "larder outbox install")

	runLarder(t, env, installProducts...).succeeds()
	diagnoses(t, env, "outbox.relay", doctor.Failed, "no relay", "larder relay --namespace shop")
	psql("INSERT INTO larder_outbox.pending (namespace, refs, created_at) VALUES ('shop', '{oops}', now() - interval '1 hour')")
	diagnoses(t, env, "outbox.backlog", doctor.Failed, "1 row waiting, the oldest for 1h")

	relay := startLarder(t, env, "relay")
	testserver.Eventually(t, "the relay to catch up", func() bool { return runLarder(t, env, "doctor").status == 0 })
	runLarder(t, env, "doctor").succeeds("PostgreSQL 1", "may run a relay", "public.products is sound", "0 rows waiting", "not a Ref", "a relay caught up")

	psql("CREATE ROLE doctor_guest LOGIN")
	_, rest, _ := strings.Cut(env[0], "@")
	guest := append([]string{"DATABASE_URL=postgres://doctor_guest@" + rest}, env[1:]...)
	diagnoses(t, guest, "outbox.backlog", doctor.Unchecked, "permission denied")
	diagnoses(t, guest, "postgres.rights", doctor.Warning, "USAGE ON SCHEMA", "DELETE ON larder_outbox.pending")

	relay.Kill()
	redisDoes(t, server, "hset shop:{shop}:meta watermark 1")
	diagnoses(t, env, "outbox.relay", doctor.Failed, "no relay has caught up with the outbox for")
	psql("ALTER TABLE products DISABLE TRIGGER USER")
	diagnoses(t, env, "outbox.triggers", doctor.Failed, "is disabled")

	stranger := append([]string{"DATABASE_URL=postgres://stranger:hunter2@" + rest}, env[1:]...)
	runLarder(t, stranger, "doctor").fails("postgres.connection", `"stranger" does not exist`).hides("hunter2")
}
