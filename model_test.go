package larder_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var modelSeeds = flag.Uint64("model-seeds", 12, "how many seeds the model test runs")

const modelKeys = 6

// The model is a table whose rows only grow, and for each process the least
// that it may answer: what it invalidated itself, or had synced with.
type model struct {
	t      *testing.T
	random *rand.Rand
	procs  []*modelProcess
	trace  []string

	mu   sync.Mutex // protects rows and during, which loaders use
	rows [modelKeys]int
	// during, if set, is run by the next load after it has read its row, which
	// puts any operation inside any load.
	during func()
}

type modelProcess struct {
	client *larder.Client
	least  [modelKeys]int
	item   *larder.Cache[int, int]
	view   *larder.Cache[modelView, int]
}

// A modelView is a variant of a nested entry.
type modelView struct {
	Key  int
	Kind bool `larder:"variant"`
}

func TestRandomOperationsOnSeveralClientsAgreeWithAModel(t *testing.T) {
	server := testserver.StartRedis(t)
	seeds := *modelSeeds
	if testing.Short() {
		seeds = min(seeds, 2)
	}
	var local, remote int64
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0))}
			cfg := larder.WithCapacities(calm, []int{2, 0}[seed%2], 0)
			cfg.Namespace = fmt.Sprint("seed", seed)
			for _, tier := range []larder.Tier{larder.Both, larder.Both, larder.RedisOnly, larder.LocalOnly} {
				client, _ := openLagging(t, server, cfg)
				m.addProcess(client, tier)
			}
			for range 300 {
				m.step()
			}
			for _, p := range m.procs {
				local, remote = local+p.item.Stats().LocalHits, remote+p.item.Stats().RedisHits
			}
		})
	}
	if least := int64(seeds) * 10; local < least || remote < least {
		t.Errorf("%d local hits and %d in Redis are too few to prove anything", local, remote)
	}
}

func (m *model) addProcess(client *larder.Client, tier larder.Tier) {
	p := &modelProcess{client: client}
	p.item = newCache(m.t, client, "item", nil, larder.Options[int, int]{
		Tier: tier, LoadMany: m.load,
		Tags: func(key, _ int) []string { return []string{fmt.Sprint("group", key%2)} },
	})
	p.view = newCache(m.t, client, "view", func(ctx context.Context, v modelView) (int, error) { return p.item.Get(ctx, v.Key) },
		larder.Options[modelView, int]{Tier: tier})
	m.procs = append(m.procs, p)
}

func (m *model) load(_ context.Context, keys []int) (map[int]int, error) {
	m.mu.Lock()
	found, during := map[int]int{}, m.during
	for _, key := range keys {
		found[key] = m.rows[key]
	}
	m.during = nil
	m.mu.Unlock()
	if during != nil {
		during()
	}
	return found, nil
}

func (m *model) step() {
	switch n := m.random.IntN(10); {
	case n < 2:
		m.change(0)
	case n < 3:
		m.sync()
	default:
		m.read()
	}
}

func (m *model) pick(what string) (*modelProcess, int) {
	i, key := m.random.IntN(len(m.procs)), m.random.IntN(modelKeys)
	m.trace = append(m.trace, fmt.Sprintf("process %d: %s, key %d", i, what, key))
	return m.procs[i], key
}

func (m *model) check(err error) {
	if err != nil {
		m.t.Error(err)
	}
}

func (m *model) sync() {
	p, _ := m.pick("Sync")
	m.check(p.client.Sync(m.t.Context()))
	for _, other := range m.procs {
		for key, least := range other.least {
			p.least[key] = max(p.least[key], least)
		}
	}
}

func (m *model) change(depth int) {
	kind := []string{"Invalidate", "tag", "Clear", "Write", "Write"}[m.random.IntN(5)]
	p, key := m.pick(kind)
	var value int
	commit := func(ctx context.Context) (int, error) {
		m.mu.Lock()
		m.rows[key]++
		value = m.rows[key]
		m.mu.Unlock()
		for depth < 2 && m.random.IntN(3) == 0 { // others get in between the commit and its invalidation
			m.change(depth + 1)
		}
		return value, ctx.Err()
	}
	ctx := m.t.Context()
	if kind != "Write" {
		m.check(errorOf(commit(ctx)))
	}
	switch kind {
	case "Invalidate":
		m.check(p.item.Invalidate(ctx, key))
	case "tag":
		m.check(p.client.Invalidate(ctx, larder.Tag(fmt.Sprint("group", key%2))))
	case "Clear":
		m.check(p.item.Clear(ctx))
	case "Write":
		m.check(errorOf(p.item.Write(ctx, key, commit)))
	}
	p.least[key] = max(p.least[key], value)
}

func (m *model) read() {
	kind := []string{"Get", "GetMany", "nested Get"}[m.random.IntN(3)]
	p, key := m.pick(kind)
	view, least, got := modelView{key, m.random.IntN(2) == 0}, p.least, map[int]int{}
	if m.random.IntN(3) == 0 {
		m.during = func() { m.change(1); m.sync() }
	}
	var err error
	switch kind {
	case "Get":
		got[key], err = p.item.Get(m.t.Context(), key)
	case "GetMany":
		got, err = p.item.GetMany(m.t.Context(), []int{key, (key + 1) % modelKeys, (key + 3) % modelKeys})
	default:
		got[key], err = p.view.Get(m.t.Context(), view)
	}
	m.check(err)
	m.during = nil
	for key, value := range got {
		if value < least[key] || value > m.rows[key] {
			last := slices.Clone(m.trace[max(len(m.trace)-25, 0):])
			m.t.Fatalf("key %d is %d, want %d to %d, after %q", key, value, least[key], m.rows[key], last)
		}
	}
}
