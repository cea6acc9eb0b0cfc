package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// ErrNoIdentity means that a server does not say who it is.
var ErrNoIdentity = errors.New("INFO is denied, or gives no replication id")

// A Server is a primary, as far as that tells whether it may have lost a delete.
type Server struct {
	Node  string // its id in a Cluster; "" without one
	Slots SlotSet

	ReplID   string // "" if it has not been identified
	Run      string // changes when it restarts
	Before   string // the replication id from before its promotion, or ""
	Received string // the bytes that it has received as a replica
}

// Continues reports whether s has been a primary without a break since it was old.
//
// A restart and a promotion change the replication id. So do the first replica or
// backup, and the expiry of the backlog, which lose nothing.
func (s Server) Continues(old Server) bool {
	return s.ReplID == old.ReplID ||
		s.Run != "" && s.Run == old.Run && s.Received != "" && s.Received == old.Received && (s.Before == "" || s.Before == old.Before)
}

// formatServers writes servers for the log's metadata.
func formatServers(servers []Server) string {
	texts := make([]string, len(servers))
	for i, s := range servers {
		texts[i] = strings.Join([]string{s.Node, s.ReplID, s.Run, s.Before, s.Received, s.Slots.String()}, ",")
	}
	return strings.Join(texts, " ")
}

func parseServers(text string) (servers []Server) {
	for item := range strings.FieldsSeq(text) {
		if f := strings.Split(item, ","); len(f) >= 6 {
			servers = append(servers, Server{Node: f[0], ReplID: f[1], Run: f[2], Before: f[3], Received: f[4], Slots: ParseSlots(f[5])})
		}
	}
	return servers
}

// Identify asks a shard's primary who it is. If it still has the replication id of
// known, that is all it asks. INFO is sent on its own, because some services forbid
// it in scripts.
func (s *Store) Identify(ctx context.Context, shard ShardAt, known Server) (Server, error) {
	return Call(ctx, s, func(ctx context.Context) (Server, error) {
		server, err := identify(ctx, shard.Client, known)
		if cluster, ok := s.cfg.Primary.(*redis.ClusterClient); ok && err != nil && !errors.Is(err, ErrNoIdentity) {
			cluster.ReloadState(ctx) // a node's own client does not notice that it was replaced
		}
		server.Node, server.Slots = shard.Node, shard.Slots
		return server, err
	})
}

func identify(ctx context.Context, rdb redis.UniversalClient, known Server) (s Server, err error) {
	for _, args := range [][]any{{"info", "replication"}, {"info"}} {
		info := redis.NewInfoCmd(ctx, args...)
		if err := rdb.Process(ctx, info); IsRefusal(err) {
			return s, fmt.Errorf("%w: %w", ErrNoIdentity, err)
		} else if err != nil {
			return s, err
		}
		if cmp.Or(info.Item("Replication", "role"), "master") != "master" {
			return s, errors.New("a primary has become a replica")
		}
		s.Run, s.Received = info.Item("Server", "run_id"), info.Item("Stats", "total_net_repl_input_bytes")
		s.ReplID, s.Before = cmp.Or(info.Item("Replication", "master_replid"), s.Run), strings.TrimLeft(info.Item("Replication", "master_replid2"), "0")
		if s.ReplID != "" && s.ReplID == known.ReplID {
			return known, nil
		}
	}
	if s.ReplID == "" {
		return s, ErrNoIdentity
	}
	return s, nil
}
