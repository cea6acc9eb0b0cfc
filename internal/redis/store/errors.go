package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// unavailable lists the replies by which a server says it cannot serve just now.
var unavailable = []string{
	"READONLY", "LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "MOVED", "ASK",
	"NOAUTH", "WRONGPASS", "max number of clients",
}

// IsRefusal reports whether err is a working server's answer to one command, such
// as OOM or NOPERM, and so no reason to stop using the server.
func IsRefusal(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return answered && !slices.ContainsFunc(unavailable, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}

// IsDenied reports whether an ACL refused a command, or one that a script ran.
func IsDenied(err error) bool {
	return redis.IsPermissionError(err) ||
		redis.HasErrorPrefix(err, "The user executing the script") || redis.HasErrorPrefix(err, "ACL failure in script") // 7.0, and later
}

// Explain adds the next step to errors that have one.
func (s *Store) Explain(err error) error {
	if _, cluster := s.cfg.Primary.(*redis.ClusterClient); !cluster && redis.HasErrorPrefix(err, "MOVED") {
		return fmt.Errorf("%w (this server is part of a Redis Cluster: add ?cluster=true to the URL, or use a redis.ClusterClient)", err)
	}
	return err
}

var errOneConnection = errors.New("the Redis client has a PoolSize or MaxActiveConns of 1, and following the log keeps one connection busy; allow at least 2")

// CheckClient returns why Larder cannot keep its promises on rdb, or nil.
func CheckClient(rdb redis.UniversalClient) error {
	switch rdb := rdb.(type) {
	case nil:
		return errors.New("the Redis client is nil")
	case *redis.Ring:
		return errors.New("a redis.Ring cannot be used: it moves keys to another server when one fails, " +
			"and back again later, so invalidated values would return; use one server, Sentinel or Cluster")
	case *redis.ClusterClient:
		if o := rdb.Options(); o.ReadOnly || o.RouteByLatency || o.RouteRandomly {
			return errors.New("the Redis client reads from replicas, which may still hold invalidated values; " +
				"turn off ReadOnly, RouteByLatency and RouteRandomly, or use Open with Config.ReadReplicas")
		}
		if o := rdb.Options(); o.ClusterSlots != nil {
			return errors.New("the Redis client has its own ClusterSlots, as from NewFailoverClusterClient, and is no Cluster; " +
				"use redis.NewFailoverClient, or Open with Config.ReadReplicas")
		}
	case *redis.Client:
	default:
		return fmt.Errorf("the Redis client is a %T, which may hide several servers; pass the *redis.Client or *redis.ClusterClient itself", rdb)
	}
	if maxConnections(rdb) == 1 {
		return errOneConnection
	}
	return nil
}
