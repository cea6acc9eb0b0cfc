package follow

import (
	"cmp"
	"time"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

// catchUp applies the log up to head.
func (f *Follower) catchUp(head store.Head) error {
	if v := f.state.View(); v.Epoch != head.Epoch {
		f.reset(head.Epoch, 0, nil, cmp.Or(f.epochs.TakeCause(), "Redis has lost data or changed its primary"))
	}
	if f.state.View().Pos == 0 && f.shortcut(head) > 0 {
		if err := f.skip(head.Epoch, f.shortcut(head)); err != nil {
			return err
		}
	}
	for f.state.View().Pos < head.Pos {
		missing, err := f.applyPage(head)
		if err == nil && missing != 0 {
			err = f.skip(head.Epoch, max(missing, f.shortcut(head)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// applyPage returns the position up to which records are missing, or 0.
func (f *Follower) applyPage(head store.Head) (missing int64, err error) {
	f.reading.Lock()
	defer f.reading.Unlock()
	applied := f.state.View().Pos
	if applied >= head.Pos {
		return 0, nil
	}
	records, _, err := f.store.Page(f.state.Life, applied)
	if err != nil || len(records) == 0 {
		return head.Pos, err
	}
	stray, chained := f.Apply(records)
	switch v := f.state.View(); {
	case chained:
		return 0, nil
	case stray.Epoch != head.Epoch || stray.Prev >= stray.Pos:
		return 0, ErrLostRecords
	case stray.Prev < v.Pos && v.Pos < stray.Pos: // the log goes on from before a record that this process applied
		return 0, f.resendAfter(stray.Prev, head)
	}
	return stray.Prev, nil
}

// shortcut returns the position from which a process with no local entries need
// read the log: its last segment, if witnesses speak for the time before. They do
// not for a record that deleted none, nor for what replicas hold.
func (f *Follower) shortcut(head store.Head) int64 {
	if len(head.Cuts) == 0 || f.store.HasReplicas() || head.Unwitnessed != 0 && (len(head.Cuts) < store.Segments || head.Unwitnessed > head.Cuts[0]) {
		return 0
	}
	return head.Cuts[len(head.Cuts)-1]
}

// skip passes over records that were trimmed or evicted. Their deletes did
// happen, so entries that only their own key or a Clear can invalidate are
// still good.
func (f *Follower) skip(in uint64, upTo int64) error {
	current, clears, err := f.store.Clears(f.state.Life)
	if err != nil {
		return err
	}
	if current != in {
		return ErrEnded
	}
	if v := f.state.View(); v.Pos < upTo {
		if v.Pos != 0 {
			f.state.Logger().Warn("larder: missed part of the invalidation log; dropping local entries",
				"missed", time.Duration(upTo-v.Pos)*time.Microsecond)
		}
		f.reset(in, upTo, clears, "part of the invalidation log was missed")
	}
	return nil
}

func (f *Follower) reset(in uint64, floor int64, clears map[string]int64, cause Broken) {
	f.state.Update(func(v *view.View) {
		if v.Pos != 0 {
			f.Resets.Add(1)
			f.LastReset.Store(&breaker.Event{Err: cause, At: f.state.Clock.Now()})
		}
		if v.Epoch != in {
			f.memory = memory{}
		}
		f.memory.applied, f.memory.size = nil, 0
		f.state.Reset(v, in, floor, clears)
	})
}
