package pgfollow

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
)

// Rounds that no one waits for are limited to a rate, with a burst. So a lone commit
// is published at once, and under load each round has many.
const (
	roundsPerSecond = 200
	roundsAtOnce    = 20

	// writersHeadStart is how long a round waits for the barrier that a writer may be
	// asking for. That shows the commit to be visible, which saves a statement.
	writersHeadStart = time.Millisecond
)

// A publisher sends out what is in the inbox, in rounds. The order within a round is what
// the models in model/ check:
//
//  1. Wait until new queries see the transactions.
//  2. Append the Refs to the log, or keep them if Redis fails.
//  3. Give the log the watermark of the barriers that were reached, unless Refs were kept.
//  4. Tell the members the Refs, and behind them the barriers' leases and answers.
type publisher struct {
	follower *Follower
	term     *term
	conn     *connection
	backlog  backlog
}

func (p *publisher) publish(ctx context.Context) error {
	rounds := rate.NewLimiter(roundsPerSecond, roundsAtOnce)
	for {
		b, reached := p.term.inbox.take()
		if err := p.round(ctx, b, reached); err != nil {
			return err
		}
		select {
		case <-p.term.inbox.toPublish:
			p.pace(rounds)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pace waits for a round's turn, or until a barrier has been reached.
func (p *publisher) pace(rounds *rate.Limiter) {
	delay := time.Duration((1 - rounds.Tokens()) / roundsPerSecond * float64(time.Second))
	p.term.busy.Store(delay > 0)
	select {
	case <-time.After(max(delay, writersHeadStart)):
		rounds.Reserve()
	case <-p.term.inbox.toAnswer:
		p.term.busy.Store(false)
	}
}

func (p *publisher) round(ctx context.Context, b batch, reached []barrier) error {
	src := p.follower.src
	r := round{handover: handover{Shapes: b.shapes, AllShapes: b.allShapes}, grants: map[memberID]clock.Time{}, activity: b.activity}
	var latest, forLog barrier
	for _, latest = range reached {
		maps.Copy(r.grants, latest.grants)
		r.answers = append(r.answers, latest.answers...)
		if latest.inLog {
			forLog = latest
		}
	}
	if err := awaitVisible(ctx, p.conn, slices.DeleteFunc(b.xids, latest.snapshot.sees)); err != nil {
		return err
	}

	r.news.Refs = b.refs
	for group, detail := range b.changes.All() {
		r.news.Refs = append(r.news.Refs, src.Ref(group, detail))
	}
	if p.backlog.publish(ctx, r.news.Refs) {
		r.news.Position = p.backlog.position
	}
	if forLog.inLog {
		p.backlog.retry(ctx)
	}
	if forLog.inLog && !p.backlog.behind() {
		_ = src.SetWatermark(ctx, forLog.instant) // the next barrier tries again
	}

	r.progress = progress{Through: b.through, Catalog: b.catalog, Behind: p.backlog.behind(), Position: p.backlog.position}
	p.term.coordinator.announce(r)
	if len(reached) > 0 {
		p.term.watermark.Store(latest.stamp)
	}
	return nil
}
