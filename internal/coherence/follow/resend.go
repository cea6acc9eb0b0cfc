package follow

import (
	"slices"

	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

// maxRemembered is about the size of the log, in bytes.
const maxRemembered = 4 << 20

// memory is what a process with KeepAcrossFailover can send again to a primary that
// lacks it. It is read and changed only within state.Update.
type memory struct {
	applied []store.Record // the latest, with no gap
	size    int
	sent    []store.Record // this process's own, which it has yet to meet in the log
}

func sizeOf(r store.Record) int {
	size := 64
	for _, text := range r.Refs {
		size += len(text)
	}
	return size
}

func (m *memory) add(r store.Record) {
	m.applied, m.size = append(m.applied, r), m.size+sizeOf(r)
	for m.size > maxRemembered {
		m.size -= sizeOf(m.applied[0])
		m.applied[0], m.applied = store.Record{}, m.applied[1:]
	}
	m.sent = slices.DeleteFunc(m.sent, func(own store.Record) bool { return own.Pos == r.Pos })
}

// resendAfter sends again what this process applied after fork, the last record that
// it shares with the log, and goes on from there. Without KeepAcrossFailover, or
// enough memory, the epoch has to end instead.
func (f *Follower) resendAfter(fork int64, head store.Head) error {
	var refs []string
	complete := false
	f.state.Update(func(v *view.View) {
		i := slices.IndexFunc(f.memory.applied, func(r store.Record) bool { return r.Prev == fork })
		// Under a slower clock, new records would seem older than entries that they cover.
		if complete = i >= 0 && head.Time > v.Pos && head.Epoch == v.Epoch; complete {
			for _, r := range f.memory.applied[i:] {
				refs = append(refs, r.Refs...)
			}
		}
	})
	if !complete {
		return ErrLostRecords
	}
	if err := f.resend(refs); err != nil {
		return err
	}
	f.state.Update(func(v *view.View) {
		v.Pos = fork
		for n := len(f.memory.applied); n > 0 && f.memory.applied[n-1].Pos > fork; n-- {
			f.memory.size, f.memory.applied = f.memory.size-sizeOf(f.memory.applied[n-1]), f.memory.applied[:n-1]
		}
	})
	return ErrAppended
}

// resendOwn sends again those of this process's records, up to a position, that it
// has not met although it has applied the log as it stood after them.
func (f *Follower) resendOwn(upTo int64) error {
	var refs []string
	isLost := func(r store.Record) bool { return r.Pos <= upTo }
	f.state.Update(func(*view.View) {
		for _, r := range f.memory.sent {
			if isLost(r) {
				refs = append(refs, r.Refs...)
			}
		}
	})
	if refs == nil {
		return nil
	}
	if err := f.resend(refs); err != nil {
		return err
	}
	f.state.Update(func(*view.View) { f.memory.sent = slices.DeleteFunc(f.memory.sent, isLost) })
	return ErrAppended
}

func (f *Follower) resend(refs []string) error {
	slices.Sort(refs)
	refs = slices.Compact(refs)
	f.state.Logger().Warn("larder: the new primary lacks invalidations; sending them again", "refs", len(refs))
	return f.epochs.Send(refs)
}
