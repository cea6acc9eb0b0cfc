package node

import (
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/marks"
	"github.com/larder-cache/larder/internal/store"
)

// brokenEpoch is a reason why an epoch's entries can no longer be trusted.
type brokenEpoch string

func (b brokenEpoch) Error() string { return string(b) }

const (
	errLostRecords brokenEpoch = "the log has lost records"
	errEpochEnded  brokenEpoch = "another process has started one"
)

// tailForever applies records as they are appended. It makes invalidations
// quick; the bound rests on the prober alone.
func (n *Node) tailForever() {
	for n.ctx.Err() == nil {
		v := n.View()
		if v.SyncedAt == 0 || v.failure != nil {
			select {
			case <-v.changed:
			case <-n.ctx.Done():
			}
			continue
		}
		records, err := n.cfg.Store.Tail(n.ctx, v.Pos)
		if err != nil {
			n.noteError(err, n.Clock.Now())
			clock.Sleep(n.ctx, retryInterval)
			continue
		}
		if len(records) == 0 {
			continue
		}
		if _, chained := n.apply(records); chained {
			n.delay.Store(int64(max(n.Clock.Now().Sub(v.LocalTime(records[len(records)-1].Pos)), 0)))
			continue
		}
		if err := n.Sync(n.ctx); err != nil || n.View().Pos == v.Pos {
			clock.Sleep(n.ctx, retryInterval)
		}
	}
}

// apply marks what records name, for as long as each follows the last one
// applied. It returns the first that does not.
func (n *Node) apply(records []store.Record) (stray store.Record, chained bool) {
	chained, foreign := true, false
	n.update(func(v *View) {
		for _, r := range records {
			if r.Epoch == v.Epoch && r.Pos <= v.Pos {
				continue
			}
			if r.Epoch != v.Epoch || r.Prev != v.Pos {
				stray, chained = r, false
				return
			}
			n.Marks.Apply(r.Refs, marks.Mark{At: n.tick(v), Pos: r.Pos})
			v.Pos, foreign = r.Pos, foreign || r.Foreign
		}
	})
	if foreign {
		n.warnForeign.Do(func() {
			n.cfg.Logger.Warn("larder: an invalidation was written with another IDSecret or format, so it cleared every cache")
		})
	}
	return stray, chained
}

// catchUp applies the log up to head.
func (n *Node) catchUp(head store.Head) error {
	if v := n.View(); v.Epoch != head.Epoch {
		n.reset(head.Epoch, 0, nil)
	}
	for {
		applied := n.View().Pos
		if applied >= head.Pos {
			return nil
		}
		records, err := n.cfg.Store.Range(n.ctx, applied, head.Pos)
		if err != nil {
			return err
		}
		missing := head.Pos
		if len(records) > 0 {
			stray, chained := n.apply(records)
			if chained {
				continue
			}
			if stray.Epoch != head.Epoch || stray.Prev >= stray.Pos {
				return errLostRecords
			}
			if v := n.View(); stray.Prev < v.Pos && v.Pos < stray.Pos {
				return errLostRecords // the log goes on from before a record that this process applied
			}
			missing = stray.Prev
		}
		if err := n.skip(head.Epoch, missing); err != nil {
			return err
		}
	}
}

// skip passes over records that were trimmed or evicted. Their deletes did
// happen, so entries that only their own key or a Clear can invalidate are
// still good.
func (n *Node) skip(epoch uint64, upTo int64) error {
	current, clears, err := n.cfg.Store.Clears(n.ctx)
	if err != nil {
		return err
	}
	if current != epoch {
		return errEpochEnded
	}
	if v := n.View(); v.Pos < upTo {
		if v.Pos != 0 {
			n.cfg.Logger.Warn("larder: missed part of the invalidation log; dropping local entries",
				"missed", time.Duration(upTo-v.Pos)*time.Microsecond)
		}
		n.reset(epoch, upTo, clears)
	}
	return nil
}

// reset drops every local entry and disowns every load under way.
func (n *Node) reset(epoch uint64, floor int64, clears map[string]int64) {
	n.update(func(v *View) {
		if v.Pos != 0 {
			n.resets.Add(1)
		}
		if v.Epoch != epoch {
			v.Epoch, v.Pos = epoch, 0
		}
		v.Pos = max(v.Pos, floor)
		n.Marks.Reset(epoch, marks.Mark{At: n.tick(v), Pos: floor}, clears)
	})
}
