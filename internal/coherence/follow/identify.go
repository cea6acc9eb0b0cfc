package follow

import (
	"cmp"
	"context"
	"errors"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

// A shard is what a EpochKeeper knows of one.
type shard struct {
	server   store.Server // as it last answered
	asking   chan answer  // set while a question is on its way
	asked    clock.Time
	answered bool // in the last Check
}

type answer struct {
	server store.Server
	err    error
}

var (
	errLate         = errors.New("no answer within the timeout")
	errSlotsUnknown = errors.New("the log's shard cannot be identified while the Cluster's slots are being read again")
)

// identifyAll asks each primary who it is. It fails only if the log's does not
// answer. Another that is late is left out, and its answer taken at a later call.
func (k *EpochKeeper) identifyAll() error {
	topology, err := k.Store.ReadTopology(k.State.Life)
	if err != nil {
		return err
	}
	known, started := k.shards, k.State.Clock.Now()
	k.shards, k.servers, k.anonymous = map[*store.Shard]*shard{}, nil, false
	for _, at := range topology.Shards {
		s := cmp.Or(known[at.Shard], new(shard))
		k.shards[at.Shard], s.answered = s, false
		if delete(known, at.Shard); at.Client != nil && (s.asking == nil || at.HoldsLog) {
			asking, last := make(chan answer, 1), s.server
			s.asking, s.asked = asking, started
			go func() {
				server, err := k.Store.Identify(context.WithoutCancel(k.State.Life), at, last)
				asking <- answer{server, err}
			}()
		}
	}
	for gone := range known {
		k.disowned = append(k.disowned, k.disown(gone)...)
	}

	limited, cancel := context.WithTimeout(k.State.Life, min(k.Store.Timeout(), k.State.MaxLag()/4))
	defer cancel()
	for _, at := range topology.Shards {
		s, a, wait := k.shards[at.Shard], answer{err: errLate}, limited
		if at.HoldsLog {
			wait = k.State.Life
		}
		if s.asking != nil && (len(s.asking) > 0 || s.asked == started) {
			select {
			case a = <-s.asking:
				s.asking = nil
			case <-wait.Done():
			}
		}
		if len(s.asking) > 0 {
			a, s.asking = <-s.asking, nil
		}
		err = cmp.Or(err, k.take(at, s, a))
	}
	return err
}

// take acts on a shard's answer.
func (k *EpochKeeper) take(at store.ShardAt, s *shard, a answer) error {
	if errors.Is(a.err, store.ErrNoIdentity) {
		if !k.KeepAcrossFailover {
			k.warnIdentity.Do(func() {
				k.State.Logger().Warn("larder: Redis does not say which server it is, so each broken connection reloads every entry; allow the INFO command", "error", a.err)
			})
		}
		a, k.anonymous = answer{}, true
	}
	if a.err != nil {
		a.server = store.Server{}
	}
	a.server.Node, a.server.Slots = at.Node, at.Slots
	k.servers = append(k.servers, a.server)

	switch {
	case at.Client == nil && at.HoldsLog:
		return errSlotsUnknown
	case at.Client == nil: // go-redis is reading the slots again
		k.disown(at.Shard)
	case a.err != nil && at.HoldsLog:
		return a.err
	case a.err != nil:
		k.disown(at.Shard)
		if k.Breaker.NoteShard(at.Addr, a.err); !errors.Is(a.err, errLate) {
			at.SetHealth(store.Down)
			k.lostContact.Store(true)
		}
		at.MakeSuspect()
	default:
		if !a.server.Continues(s.server) {
			k.disowned = append(k.disowned, k.disown(at.Shard)...)
		}
		s.server, s.answered = a.server, true
	}
	return nil
}

// disown drops the local entries that were taken from a shard on the word of a
// server that has not been identified since.
func (k *EpochKeeper) disown(s *store.Shard) []string {
	refs := s.Disown()
	if refs != nil {
		k.State.Update(func(v *view.View) { k.State.Drop(v, refs...) })
	}
	return refs
}

// Confirm puts the shards that answered the last Check back to use. Call it once
// the log has been applied, with whatever that Check found.
func (k *EpochKeeper) Confirm() {
	for at, s := range k.shards {
		if s.answered {
			at.Confirm(s.asked)
			at.SetHealth(store.Up)
		}
	}
}
