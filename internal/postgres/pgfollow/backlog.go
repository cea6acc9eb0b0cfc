package pgfollow

import (
	"context"
	"maps"
	"slices"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
)

const (
	// maxBacklog is how many Refs wait for Redis. More become the source's All.
	maxBacklog = 200_000

	// retrySize is how many of them go in one call.
	retrySize = 5000
)

// A backlog publishes to the log, and keeps the Refs that did not get there.
// The log gets no watermark while it has any.
type backlog struct {
	src       *source.Source
	now       func() clock.Time
	refs      map[string]clock.Time // when each was last kept
	position  source.Position       // of the latest record
	inherited bool                  // position is the last leader's
	pruned    uint64                // the epoch whose past has been dropped from refs
}

func newBacklog(src *source.Source, now func() clock.Time, last ledger, gap bool) backlog {
	b := backlog{src: src, now: now, refs: map[string]clock.Time{}}
	switch {
	case gap || !src.HasLog():
	case last.progress.Behind:
		b.keep(src.All())
	default:
		b.position, b.inherited = last.progress.Position, true
		b.keep(src.Ref("leader", "")) // ends nothing, and shows which log this process has
	}
	return b
}

func (b *backlog) behind() bool { return len(b.refs) > 0 }

func (b *backlog) keep(refs ...string) {
	now := b.now()
	if slices.Contains(refs, b.src.All()) || len(b.refs)+len(refs) > maxBacklog {
		b.refs = map[string]clock.Time{b.src.All(): now}
		return
	}
	for _, ref := range refs {
		b.refs[ref] = now
	}
}

// publish reports whether refs are in the log. If not, it keeps them.
func (b *backlog) publish(ctx context.Context, refs []string) bool {
	if len(refs) == 0 || !b.src.HasLog() {
		return false
	}
	position, err := b.src.Publish(ctx, refs)
	if err != nil {
		b.keep(refs...)
		return false
	}
	b.reached(position)
	return true
}

func (b *backlog) reached(position source.Position) {
	if b.inherited && position.Epoch != b.position.Epoch {
		b.keep(b.src.All()) // the last leader may have published to another Redis
	}
	b.position, b.inherited = position, false
}

// retry publishes some of the Refs that wait.
func (b *backlog) retry(ctx context.Context) {
	if !b.behind() || b.prune(ctx) != nil || !b.behind() {
		return
	}
	var refs []string
	for ref := range b.refs {
		refs = append(refs, ref)
		if len(refs) == retrySize {
			break
		}
	}
	position, err := b.src.Publish(ctx, refs)
	if err != nil {
		return
	}
	for _, ref := range refs {
		delete(b.refs, ref)
	}
	b.reached(position)
}

// prune drops the Refs from before the log's epoch. All its entries were loaded after
// those commits, and the local entries that outlived the last epoch have heard of them.
// So when Redis comes back empty, what changed meanwhile is not loaded a second time.
func (b *backlog) prune(ctx context.Context) error {
	if b.src.Epoch() == b.pruned {
		return nil
	}
	epoch, began, err := b.src.EpochStart(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(b.refs, func(_ string, kept clock.Time) bool { return kept < began })
	b.pruned, b.inherited = epoch, b.inherited && b.behind()
	return nil
}
