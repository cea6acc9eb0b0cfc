package metrics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/writebehind"
)

// Config is the Config of larderprom and of larderotel.
type Config struct {
	Outbox      OutboxFunc
	WriteBehind bool
	Timeout     time.Duration
}

// A Reader reads the metrics of one Client. It is safe for concurrent use.
type Reader struct {
	Namespace string
	Metrics   []*Metric // all that Read can return

	client  *larder.Client
	log     *slog.Logger
	timeout time.Duration
	sources []*source
}

// NewReader returns a Reader, which does nothing between calls of Read.
func NewReader(c *larder.Client, cfg Config) (*Reader, error) {
	if c == nil {
		return nil, errors.New("the client is nil")
	}
	if cfg.Timeout = cmp.Or(cfg.Timeout, 2*time.Second); cfg.Timeout < time.Millisecond {
		return nil, fmt.Errorf("Config.Timeout is %v; the least is 1ms", cfg.Timeout)
	}
	core := addon.Of(c)
	r := &Reader{
		Namespace: core.Namespace(), client: c, log: core.Logger(), timeout: cfg.Timeout,
		Metrics: slices.Concat(clientTable.metrics, hitTable.metrics, cacheTable.metrics, trackerTable.metrics, queryTable.metrics, writerTable.metrics,
			sourceTable.metrics, outboxTable.metrics, journalTable.metrics),
	}
	if cfg.Outbox != nil {
		r.sources = append(r.sources, &source{name: "outbox", read: func(ctx context.Context) ([]Sample, error) {
			rows, oldest, err := cfg.Outbox(ctx)
			return outboxTable.read(nil, outbox{rows, oldest}, r.Namespace), err
		}})
	}
	if cfg.WriteBehind {
		r.sources = append(r.sources, &source{name: "writebehind", read: func(ctx context.Context) (samples []Sample, err error) {
			backlogs, err := writebehind.ReadBacklogs(ctx, c)
			for _, b := range backlogs {
				samples = journalTable.read(samples, b, r.Namespace, b.Name)
			}
			return samples, err
		}})
	}
	return r, nil
}

// Read returns a sample of every series, within the timeout. It leaves out a
// backlog that cannot be read, since zero would pass for an empty one.
func (r *Reader) Read(ctx context.Context) []Sample {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	attempts := make([]*attempt, len(r.sources))
	for i, s := range r.sources {
		attempts[i] = s.begin(r.timeout)
	}

	stats := r.client.Stats()
	samples := clientTable.read(nil, stats, r.Namespace)
	for _, c := range stats.Caches {
		samples = hitTable.read(samples, c.LocalHits, r.Namespace, c.Name, "local")
		samples = hitTable.read(samples, c.RedisHits, r.Namespace, c.Name, "redis")
		samples = cacheTable.read(samples, c, r.Namespace, c.Name)
	}
	samples = queryTable.read(samples, insight.QueriesOf(addon.Of(r.client)).Totals(), r.Namespace)
	board := insight.Of(addon.Of(r.client))
	for _, t := range board.Trackers.Read() {
		samples = trackerTable.read(samples, t, r.Namespace, t.Name)
	}
	for _, j := range board.Journals.Read() {
		samples = writerTable.read(samples, j, r.Namespace, j.Name)
	}

	for i, s := range r.sources {
		backlog, err := attempts[i].wait(ctx)
		if wasFailing := s.failing.Swap(err != nil); err == nil {
			samples = append(samples, backlog...)
		} else if !wasFailing {
			r.log.Warn("larder: a backlog cannot be read for its metrics", "source", s.name, "error", err)
		}
		samples = sourceTable.read(samples, err == nil, r.Namespace, s.name)
	}
	return samples
}

// A source is a backlog that takes I/O to read. Scrapes share the attempt under
// way, so one that hangs costs one goroutine and one connection.
type source struct {
	name    string
	read    func(context.Context) ([]Sample, error)
	failing atomic.Bool

	mu     sync.Mutex // protects latest
	latest *attempt
}

type attempt struct {
	done    chan struct{} // closed once the rest is set
	samples []Sample
	err     error
}

func (s *source) begin(timeout time.Duration) *attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil && !s.latest.ended() {
		return s.latest
	}
	a := &attempt{done: make(chan struct{})}
	s.latest = a
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		defer close(a.done)
		defer func() {
			if p := recover(); p != nil {
				a.err = fmt.Errorf("panic: %v", p)
			}
		}()
		a.samples, a.err = s.read(ctx)
	}()
	return a
}

func (a *attempt) ended() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *attempt) wait(ctx context.Context) ([]Sample, error) {
	select {
	case <-a.done:
	case <-ctx.Done():
		if !a.ended() { // another source may have used up the time
			return nil, ctx.Err()
		}
	}
	return a.samples, a.err
}
