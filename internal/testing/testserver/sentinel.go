package testserver

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	masterName = "larder"

	// downAfterMillis is how long a primary is silent before the sentinel
	// replaces it unprompted. Less would let a loaded machine cause failovers.
	downAfterMillis = 3000
)

// SentinelOptions configures [StartSentinel]. An empty password means none.
type SentinelOptions struct {
	Password         string // of the primary and the replica
	SentinelPassword string // of the sentinel
}

// Sentinel is a primary and a replica watched by one sentinel.
type Sentinel struct {
	tb       testing.TB
	nodes    [2]*Redis
	sentinel *Redis
}

// StartSentinel starts the three servers and waits until a failover is possible.
// That takes seconds, so under -short it skips the test.
func StartSentinel(tb testing.TB, opts SentinelOptions) *Sentinel {
	tb.Helper()
	SkipIfShort(tb)
	args := slices.Concat(replicationArgs, []string{"--requirepass", opts.Password, "--masterauth", opts.Password})
	primary, replica := StartRedis(tb, args...), newRedis(tb, args)
	replica.startAs("--replicaof", loopback, primary.port)
	replica.start()

	sentinel := newRedis(tb, nil)
	config := filepath.Join(sentinel.dir, "sentinel.conf")
	must(tb, os.WriteFile(config, fmt.Appendf(nil, "bind %s\nport %s\ndir %q\nrequirepass %q\n",
		loopback, sentinel.port, sentinel.dir, opts.SentinelPassword), 0o600))
	sentinel.args, sentinel.password = []string{config, "--sentinel"}, opts.SentinelPassword
	sentinel.start()

	s := &Sentinel{tb: tb, nodes: [2]*Redis{primary, replica}, sentinel: sentinel}
	s.quicken()
	sentinel.do("sentinel", "monitor", masterName, loopback, primary.port, 1)
	sentinel.do("sentinel", "set", masterName, "down-after-milliseconds", downAfterMillis, "failover-timeout", 5000)
	if opts.Password != "" {
		sentinel.do("sentinel", "set", masterName, "auth-pass", opts.Password)
	}
	s.awaitPromotable()
	return s
}

// quicken makes the sentinel look at its nodes often, and keeps a pause of the
// machine from putting it into TILT mode, where it does nothing for 30 seconds.
func (s *Sentinel) quicken() {
	s.tb.Helper()
	s.sentinel.do("sentinel", "debug", "info-period", 200, "ping-period", 200, "tilt-trigger", 600_000)
}

// URL returns the URL in the form go-redis reads: the userinfo is the
// sentinel's, and the password of the data nodes is in the query.
func (s *Sentinel) URL() string {
	query := url.Values{"master_name": {masterName}}
	if password := s.nodes[0].password; password != "" {
		query.Set("password", password)
	}
	// Percent-escaping a space suits readers that take '+' either way.
	return s.sentinel.URL() + "?" + strings.ReplaceAll(query.Encode(), "+", "%20")
}

// Addr returns the sentinel's host and port.
func (s *Sentinel) Addr() string { return s.sentinel.Addr() }

// MasterName returns the name under which the sentinel knows the primary.
func (s *Sentinel) MasterName() string { return masterName }

// Primary returns the node that the sentinel takes for the primary.
func (s *Sentinel) Primary() *Redis {
	s.tb.Helper()
	primary, _ := s.roles()
	return primary
}

// Replica returns the other node. Between Failover and Heal it is dead.
func (s *Sentinel) Replica() *Redis {
	s.tb.Helper()
	_, replica := s.roles()
	return replica
}

func (s *Sentinel) roles() (primary, replica *Redis) {
	s.tb.Helper()
	cmd := redis.NewMapStringStringCmd(context.Background(), "sentinel", "master", masterName)
	must(s.tb, s.sentinel.client.Process(context.Background(), cmd))
	if cmd.Val()["port"] == s.nodes[0].port {
		return s.nodes[0], s.nodes[1]
	}
	return s.nodes[1], s.nodes[0]
}

// AwaitReplication waits until the replica has every write made so far.
func (s *Sentinel) AwaitReplication() {
	s.tb.Helper()
	primary, replica := s.roles()
	replica.catchUp(primary)
}

// StallReplication lets the replica catch up and then keeps every later write
// from it, so that Failover loses those writes. Failover and Heal end the stall.
func (s *Sentinel) StallReplication() {
	s.tb.Helper()
	primary, replica := s.roles()
	replica.stall(primary)
}

// Failover kills the primary, and returns once the sentinel has promoted the
// replica and announced it.
func (s *Sentinel) Failover() {
	s.tb.Helper()
	old, next := s.roles()
	// A sentinel passes over a replica that has been cut off for ten times this
	// setting, as a stalled one may have been.
	s.sentinel.do("sentinel", "set", masterName, "down-after-milliseconds", 3_600_000)
	old.Kill()
	next.unstall()
	Eventually(s.tb, "the sentinel to promote the replica", func() bool {
		if s.Primary() == next {
			return true
		}
		// Refused while one is under way, and repeated in case that one is abandoned.
		_ = s.sentinel.client.Do(context.Background(), "sentinel", "failover", masterName).Err()
		return false
	})
	s.sentinel.do("sentinel", "set", masterName, "down-after-milliseconds", downAfterMillis)
	next.startAs()
	old.startAs("--replicaof", loopback, next.port)
}

// Heal revives dead and frozen nodes, ends a stall, and waits until another
// failover is possible.
func (s *Sentinel) Heal() {
	s.tb.Helper()
	primary, replica := s.roles()
	primary.startAs()
	replica.startAs("--replicaof", loopback, primary.port)
	for _, node := range []*Redis{primary, replica} {
		node.revive()
		node.unstall()
	}
	replica.do("replicaof", loopback, primary.port)
	s.awaitPromotable()
}

func (s *Sentinel) awaitPromotable() {
	s.tb.Helper()
	primary, replica := s.roles()
	replica.awaitStream(primary)
	Eventually(s.tb, "the sentinel to see a healthy replica", func() bool {
		cmd := redis.NewMapStringStringSliceCmd(context.Background(), "sentinel", "replicas", masterName)
		must(s.tb, s.sentinel.client.Process(context.Background(), cmd))
		return slices.ContainsFunc(cmd.Val(), func(seen map[string]string) bool {
			return seen["port"] == replica.port && seen["flags"] == "slave" &&
				seen["master-port"] == primary.port && seen["master-link-status"] == "ok"
		})
	})
}
