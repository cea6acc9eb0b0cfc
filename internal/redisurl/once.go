package redisurl

import "github.com/redis/go-redis/v9"

// SentOnce wraps a single-node command so that no client sends it again after a
// network error. Its result is left in cmd.
func SentOnce(cmd redis.Cmder) redis.Cmder { return sentOnce{cmd} }
