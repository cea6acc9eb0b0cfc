package pgfollow

import (
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
)

// A member that is further behind than either limit starts afresh, and drops its entries.
const (
	historyAge  = 15 * time.Second
	historyRefs = 50_000
)

// A history holds a term's latest Refs, for members that have missed some.
type history struct {
	seq   uint64 // of the latest news
	items []pastNews
	refs  int
}

type pastNews struct {
	at       clock.Time
	refs     []string
	position source.Position
}

func (h *history) add(n news, now clock.Time) {
	h.seq++
	h.items = append(h.items, pastNews{now, n.Refs, n.Position})
	h.refs += len(n.Refs)
	for len(h.items) > 1 && (h.refs > historyRefs || now.Sub(h.items[0].at) > historyAge) {
		h.refs -= len(h.items[0].refs)
		h.items[0], h.items = pastNews{}, h.items[1:]
	}
}

// has reports whether all news after seq is still there.
func (h *history) has(seq uint64) bool { return seq <= h.seq && h.seq-seq <= uint64(len(h.items)) }

// after returns the Refs of all news after seq, which it has. They get the last of their
// positions in the log, which can only end more entries than their own would.
func (h *history) after(seq uint64) (merged news) {
	inOneLog := true
	for _, past := range h.items[uint64(len(h.items))-(h.seq-seq):] {
		if len(past.refs) == 0 {
			continue
		}
		inOneLog = inOneLog && past.position.Pos != 0 && (merged.Refs == nil || past.position.Epoch == merged.Position.Epoch)
		merged.Refs, merged.Position = append(merged.Refs, past.refs...), past.position
	}
	if !inOneLog {
		merged.Position = source.Position{}
	}
	slices.Sort(merged.Refs)
	merged.Refs = slices.Compact(merged.Refs)
	return merged
}
