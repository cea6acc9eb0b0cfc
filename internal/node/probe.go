package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/larder-cache/larder/internal/store"
)

// retryInterval is how often a Redis that has failed is tried again.
const retryInterval = 100 * time.Millisecond

// A probeRound is a probe that has not begun, shared by all who wait for one.
type probeRound struct {
	done chan struct{}
	err  error
}

func newProbeRound() *probeRound { return &probeRound{done: make(chan struct{})} }

// Sync returns once every invalidation acknowledged before the call has a mark.
func (n *Node) Sync(ctx context.Context) error {
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	if n.cfg.Store == nil {
		return n.View().failure
	}
	n.mu.Lock()
	round := n.nextProbe
	n.mu.Unlock()
	signal(n.probeNow)
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return ctx.Err()
	case <-n.ctx.Done():
		return ErrClosed
	}
}

// probeForever is the only goroutine that advances SyncedAt, changes the epoch
// or skips a gap.
func (n *Node) probeForever() {
	timer := time.NewTimer(n.cfg.MaxLag / 4)
	defer timer.Stop()
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.probeNow:
		case <-timer.C:
		}
		timer.Reset(n.cfg.MaxLag / 4)

		n.mu.Lock()
		round := n.nextProbe
		n.nextProbe = newProbeRound()
		n.mu.Unlock()

		wasDown := n.View().failure != nil
		round.err = n.cfg.Store.Explain(n.probe())
		if n.ctx.Err() != nil {
			return
		}
		n.report(round.err, wasDown)
		close(round.done)
		if v := n.View(); v.failure != nil || v.doubted != 0 {
			timer.Reset(min(retryInterval, n.cfg.MaxLag/4))
		}
	}
}

func (n *Node) report(err error, wasDown bool) {
	if err == nil {
		if wasDown {
			n.cfg.Logger.Info("larder: Redis is back")
		}
		return
	}
	n.redisErrors.Add(1)
	n.update(func(v *View) { v.failure = err })
	if !wasDown {
		n.cfg.Logger.Warn("larder: Redis is unavailable; reads go to the loaders", "error", err)
	}
}

// probe proves that the process has applied the whole log, starting a new epoch
// if the old one may have lost a write.
func (n *Node) probe() error {
	var cause error
	for range 4 {
		before, sent := n.View(), n.Clock.Now()
		head, err := n.cfg.Store.Head(n.ctx)
		if err != nil {
			return err
		}
		roundTrip := n.Clock.Now().Sub(sent)

		// Asked second, so that a failover between the two shows as a new primary.
		primaries, err := n.primaries()
		if err != nil {
			return err
		}
		switch {
		case head.Epoch == 0 || head.Pos == 0:
			cause = brokenEpoch("the log is missing")
		case head.PrimaryChanged(primaries) && !n.cfg.KeepAcrossFailover:
			cause = brokenEpoch("a primary has changed")
		case head.Epoch == before.Epoch && head.Pos < before.Pos:
			cause = errLostRecords
		default:
			cause = n.catchUp(head)
		}

		if _, broken := errors.AsType[brokenEpoch](cause); broken {
			if before.Epoch != 0 {
				n.cfg.Logger.Warn("larder: starting a new epoch; every entry will be loaded again", "cause", cause)
			}
			if err := n.cfg.Store.Rotate(n.ctx, head, primaries); err != nil {
				return err
			}
			continue
		}
		if cause != nil {
			return cause
		}

		n.update(func(v *View) {
			v.SyncedAt, v.offset, v.failure = sent, head.Time*1000-int64(sent), nil
			if head.Watermark != 0 && head.Watermark <= head.Time {
				v.Watermark = max(v.Watermark, v.LocalTime(head.Watermark))
			}
			if head.SecretKnown {
				v.hiddenIDs = head.Secret != ""
			}
			if v.doubted < sent && roundTrip < n.cfg.Timeout {
				v.doubted = 0
			}
		})
		if roundTrip >= n.cfg.Timeout && before.doubted != 0 {
			n.warnSlow.Do(func() {
				n.cfg.Logger.Warn("larder: Redis is slower than Config.Timeout; misses go to the loaders", "round_trip", roundTrip)
			})
		}
		return nil
	}
	return fmt.Errorf("no epoch lasts: %w (behind a proxy that hides several servers, set Config.KeepAcrossFailover)", cause)
}

func (n *Node) primaries() ([]string, error) {
	ids, err := n.cfg.Store.Primaries(n.ctx)
	if !errors.Is(err, store.ErrNoIdentity) {
		return ids, err
	}
	if !n.cfg.KeepAcrossFailover {
		n.warnIdentity.Do(func() {
			n.cfg.Logger.Warn("larder: a failover may go unnoticed, as with Config.KeepAcrossFailover; allow the INFO command", "error", err)
		})
	}
	return nil, nil
}
