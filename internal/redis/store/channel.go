package store

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// Channel returns the full name of one of the namespace's Pub/Sub channels. A server's
// databases share their channels, so the name has the database's number.
func (s *Store) Channel(name string) string {
	database := 0
	if single, ok := s.cfg.Primary.(*redis.Client); ok {
		database = single.Options().DB
	}
	return fmt.Sprintf("%s:{%[1]s}:%d:%s", s.cfg.Namespace, database, name)
}

// A Post is a message for a Channel.
type Post struct {
	Channel string
	Payload []byte
}

// Post publishes posts in order, in one round trip. Whoever does not listen just then misses them.
func (s *Store) Post(ctx context.Context, posts []Post) error {
	_, err := Call(ctx, s, func(ctx context.Context) ([]redis.Cmder, error) {
		return s.cfg.Primary.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, p := range posts {
				pipe.Publish(ctx, p.Channel, p.Payload)
			}
			return nil
		})
	})
	return err
}
