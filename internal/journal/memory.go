package journal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/addon"
)

// memories are the journals of a client without Redis.
type memories struct {
	mu     sync.Mutex
	byName map[string]*memory
}

func memoriesOf(core addon.Core) *memories {
	type key struct{}
	return addon.Shared(core, key{}, func() *memories { return &memories{byName: map[string]*memory{}} })
}

func (all *memories) names() []string {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Sorted(maps.Keys(all.byName))
}

func openMemory(core addon.Core, cfg Config) *memory {
	all := memoriesOf(core)
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName[cfg.Name] == nil {
		all.byName[cfg.Name] = &memory{
			core: core, cfg: cfg, offset: time.Now().UnixMicro() - int64(core.Now())/1000,
			records: map[string]*record{}, ages: newQueue(), ready: newQueue(), due: newQueue(),
		}
	}
	return all.byName[cfg.Name]
}

// memory is a Journal in the process. It does what the scripts in lua do.
type memory struct {
	core   addon.Core
	cfg    Config
	offset int64 // from the client's clock to Unix time, so that ticks go up across restarts

	mu               sync.Mutex // protects what follows
	records          map[string]*record
	ages, ready, due *queue
	last, acked      int64
}

type record struct {
	Unflushed
	since int64 // the tick of the waiting part

	attempts, failures, largest int
	firstFailed                 int64
	dead                        bool
}

func (m *memory) now() int64 { return m.offset + int64(m.core.Now())/1000 }

func (m *memory) tick() int64 {
	m.last = max(m.last+1, m.now())
	return m.last
}

// Append fails once the client is closed, and during a simulated outage.
func (m *memory) Append(ctx context.Context, id string, write Part) (int, error) {
	if err := m.core.Sync(ctx); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.records[id]
	if r == nil {
		if len(m.records) >= m.cfg.Limit {
			return 0, full(m.cfg)
		}
		r = &record{}
		m.records[id] = r
	}
	sum := r.Waiting.Amount + write.Amount
	if (sum < r.Waiting.Amount) != (write.Amount < 0) {
		return 0, errors.New("increment or decrement would overflow")
	}
	if r.Waiting = (Part{write.Body, sum}); r.since == 0 {
		r.since = m.tick()
		if r.Seq == 0 || r.dead && m.cfg.Kind == Values {
			m.removeSent(id, r)
		}
	}
	return m.ready.Len(), nil
}

// removeSent ends a record's sent part, and queues the waiting one.
func (m *memory) removeSent(id string, r *record) {
	m.due.remove(id)
	if *r = (record{Unflushed: Unflushed{Waiting: r.Waiting}, since: r.since}); r.since == 0 {
		m.ages.remove(id)
		delete(m.records, id)
		return
	}
	m.ages.set(id, r.since)
	m.ready.set(id, r.since)
}

func (m *memory) Read(ctx context.Context, ids []string) (Snapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := Snapshot{Tick: m.last, Acked: m.acked, Keys: make([]Unflushed, len(ids))}
	for i, id := range ids {
		if r := m.records[id]; r != nil {
			s.Keys[i] = r.Unflushed
		}
	}
	return s, m.core.Sync(ctx)
}

func (m *memory) Claim(ctx context.Context, want Want) (Batch, error) {
	if err := m.core.Sync(ctx); err != nil {
		return Batch{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now, age := m.now(), want.Age.Microseconds()
	b, wait := Batch{Lease: now + want.Lease.Microseconds(), Unacked: m.due.Len(), Dead: len(m.records) - m.ages.Len()}, age
	if next, ok := m.due.lowest(); ok && want.Retries {
		b.Retry, wait = next.score <= now, min(wait, next.score-now)
	}
	if b.Retry {
		m.take(&b, m.due, now, want.Size)
	} else if oldest, ok := m.ready.lowest(); ok && want.Fresh {
		if now-oldest.score >= age || oldest.score <= want.UpTo || m.ready.Len() >= want.Size {
			m.take(&b, m.ready, m.last, want.Size)
		}
		wait = min(wait, oldest.score+age-now)
	}
	b.Wait = time.Duration(wait) * time.Microsecond
	return b, nil
}

// take leases records to b, from those with a score up to upTo.
func (m *memory) take(b *Batch, from *queue, upTo int64, most int) {
	for bytes := 0; bytes < maxBatchBytes; {
		next, ok := from.lowest()
		if !ok || next.score > upTo {
			return
		}
		r := m.records[next.id]
		if most = min(most, cmp.Or(r.largest, most)); len(b.Records) >= most {
			return
		}
		if r.since != 0 && (r.Seq == 0 || m.cfg.Kind == Values) {
			*r = record{Unflushed: Unflushed{Sent: r.Waiting, Seq: m.tick()}, largest: r.largest}
		}
		r.attempts++
		m.ready.remove(next.id)
		m.due.set(next.id, b.Lease)
		b.Records = append(b.Records, Record{next.id, r.Sent, r.Seq, r.attempts})
		bytes += len(r.Sent.Body)
	}
}

func (m *memory) Ack(_ context.Context, records []Record) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, sent := range records {
		if r := m.records[sent.ID]; r != nil && r.Seq == sent.Seq {
			m.removeSent(sent.ID, r)
			m.acked = m.tick()
		}
	}
	return nil
}

func (m *memory) Fail(_ context.Context, b Batch, f Failure) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	retryAt, tick := m.now()+f.Delay.Microseconds(), m.tick()
	for _, sent := range b.Records {
		if lease, _ := m.due.score(sent.ID); lease != b.Lease {
			continue
		}
		r := m.records[sent.ID]
		r.firstFailed, r.largest = cmp.Or(r.firstFailed, tick), f.Split
		m.due.set(sent.ID, retryAt)
		if len(b.Records) > 1 {
			continue
		}
		r.failures++
		superseded := r.since != 0 && m.cfg.Kind == Values
		if r.dead = r.failures >= f.MaxFailures && (f.RecordAtFault || m.acked > r.firstFailed) && !superseded; r.dead {
			m.due.remove(sent.ID)
			m.ages.remove(sent.ID)
			return true, nil
		}
	}
	return false, nil
}

func (m *memory) Status(context.Context) (Status, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	oldest, _ := m.ages.lowest()
	return newStatus(m.cfg.Name, m.ages.Len(), len(m.records)-m.ages.Len(), m.now(), m.last, oldest.score), nil
}
