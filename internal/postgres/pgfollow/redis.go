package pgfollow

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/redis/store"
)

// maxUnposted is how many messages wait for a slow Redis. Later ones are lost.
const maxUnposted = 256

// A redisRoute carries requests and messages by Pub/Sub, so that members need no
// connection to the database. It may lose any of them, and never makes a sender wait.
type redisRoute struct {
	follower *Follower
	store    *store.Store
	unposted chan store.Post
	failure  atomic.Pointer[error] // of the last attempt to post or to subscribe, or nil
}

// The channels of a group. Each member also has one that is named by its id.
const (
	toLeader  = "leader"
	toMembers = "members"
)

func (r *redisRoute) channel(to string) string { return r.store.Channel(r.follower.group + ":" + to) }

func (r *redisRoute) post(to string, payload []byte) {
	select {
	case r.unposted <- store.Post{Channel: r.channel(to), Payload: payload}:
	default:
	}
}

// postNow is for a last word, which must be out before its sender stops.
func (r *redisRoute) postNow(ctx context.Context, to string, payload []byte) {
	ctx, cancel := context.WithTimeout(ctx, r.follower.tick())
	defer cancel()
	_ = r.store.Post(ctx, []store.Post{{Channel: r.channel(to), Payload: payload}}) // if it is lost, a lease runs out instead
}

// run posts until ctx ends.
func (r *redisRoute) run(ctx context.Context) {
	for {
		var posts []store.Post
		select {
		case first := <-r.unposted:
			posts = append(posts, first)
		case <-ctx.Done():
			return
		}
		for len(r.unposted) > 0 {
			posts = append(posts, <-r.unposted)
		}
		if err := r.store.Post(ctx, posts); err != nil {
			r.fail(err)
		} else {
			r.failure.Store(nil)
		}
	}
}

func (r *redisRoute) fail(err error) {
	if r.failure.Swap(&err) == nil && store.IsRefusal(err) {
		r.follower.log.Warn("larder: Redis refuses Pub/Sub, so each process keeps a connection to PostgreSQL; "+
			"allow PUBLISH and SUBSCRIBE on the namespace's channels", "error", err)
	}
	r.follower.link.reconsider()
}

// listen gives receive what is posted to the channels, until ctx ends. It calls
// subscribed each time that it has begun to hear them.
func (r *redisRoute) listen(ctx context.Context, subscribed func(), receive func(payload []byte), to ...string) {
	channels := make([]string, len(to))
	for i, name := range to {
		channels[i] = r.channel(name)
	}
	for ctx.Err() == nil {
		err := r.listenOnce(ctx, subscribed, receive, channels)
		if ctx.Err() == nil {
			r.fail(err)
			clock.Sleep(ctx, r.follower.tick())
		}
	}
}

func (r *redisRoute) listenOnce(ctx context.Context, subscribed func(), receive func([]byte), channels []string) error {
	subscription := r.store.Redis().Subscribe(ctx, channels...)
	defer subscription.Close()
	defer context.AfterFunc(ctx, func() { _ = subscription.Close() })() // which ends a read
	for pinged := false; ; {
		got, err := subscription.ReceiveTimeout(ctx, MaxLease+time.Second)
		netErr, _ := errors.AsType[net.Error](err)
		silent := netErr != nil && netErr.Timeout()
		if silent && !pinged {
			err = subscription.Ping(ctx)
		}
		if err != nil {
			return err
		}
		pinged = silent
		switch got := got.(type) {
		case *redis.Message:
			receive([]byte(got.Payload))
		case *redis.Subscription:
			if got.Count == len(channels) {
				subscribed()
			}
		}
	}
}
