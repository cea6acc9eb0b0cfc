// Package service is a small user of Larder, for the tests of package events. It is
// also compiled against the last release, so it may use only what that exported.
package service

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/larder-cache/larder"
)

// A Service is one process's caches.
type Service struct {
	Client *larder.Client
	Source *Source
	Caches map[string]*larder.Cache[int, int]
}

// New makes the caches, each with room for localEntries in the process. No entry
// expires during a test.
func New(client *larder.Client, source *Source, localEntries int) (*Service, error) {
	s := &Service{Client: client, Source: source, Caches: map[string]*larder.Cache[int, int]{}}
	for _, name := range []string{Item, Tagged, Page} {
		opts := larder.Options[int, int]{TTL: time.Hour, MaxEntries: localEntries, LoadTimeout: time.Minute}
		if name == Tagged {
			opts.Tags = func(id, _ int) []string { return []string{tagName(id)} }
		}
		cache, err := larder.New(client, name, func(ctx context.Context, id int) (int, error) { return s.load(ctx, name, id) }, opts)
		if err != nil {
			return nil, err
		}
		s.Caches[name] = cache
	}
	return s, nil
}

func (s *Service) load(ctx context.Context, cache string, id int) (int, error) {
	value := s.Source.own(cache, id)
	if cache != Page {
		return value, nil
	}
	for _, inner := range []string{Item, Tagged} {
		part, err := s.Caches[inner].Get(ctx, id)
		if err != nil {
			return 0, err
		}
		value += part
	}
	return value, nil
}

// An Op is what a Request asks for.
type Op string

// The Ops.
const (
	Read       Op = "read"       // the IDs of Cache
	Write      Op = "write"      // the IDs of Cache, as the Source has them
	Invalidate Op = "invalidate" // the Refs
	Sync       Op = "sync"       // and fail if Redis is not in use
	Repeat     Op = "repeat"     // Invalidate, one key in each call, Until then
)

// A Request is something for a Service to do.
type Request struct {
	Op    Op
	Cache string
	IDs   []int
	Refs  []string
	Until time.Time

	Versions map[string]int // the Source, for a Service in another process
}

// A Reply is what came of a Request.
type Reply struct {
	Values map[int]int
	Calls  int   // the Repeats that succeeded
	Loads  int64 // since the Service was made
	Err    string
}

// Do carries out r.
func (s *Service) Do(ctx context.Context, r Request) (reply Reply) {
	if err := s.do(ctx, r, &reply); err != nil {
		reply.Err = err.Error()
	}
	for _, cache := range s.Caches {
		reply.Loads += cache.Stats().Loads
	}
	return reply
}

func (s *Service) do(ctx context.Context, r Request, reply *Reply) error {
	cache := s.Caches[r.Cache]
	switch r.Op {
	case Read:
		reply.Values = map[int]int{}
		for ids := range slices.Chunk(r.IDs, 100) {
			values, err := cache.GetMany(ctx, ids)
			if err != nil {
				return err
			}
			maps.Copy(reply.Values, values)
		}
	case Write:
		for _, id := range r.IDs {
			if _, err := cache.Write(ctx, id, func(context.Context) (int, error) { return s.Source.Value(r.Cache, id), nil }); err != nil {
				return err
			}
		}
	case Invalidate:
		refs := make([]larder.Ref, len(r.Refs))
		for i, text := range r.Refs {
			if err := refs[i].UnmarshalText([]byte(text)); err != nil {
				return err
			}
		}
		return s.Client.Invalidate(ctx, refs...)
	case Sync:
		if err := s.Client.Sync(ctx); err != nil || s.Client.Stats().BreakerOpen {
			return fmt.Errorf("not using Redis (Sync: %w)", err)
		}
	case Repeat:
		for id := r.IDs[0]; time.Now().Before(r.Until); id++ {
			if cache.Invalidate(ctx, id) == nil {
				reply.Calls++
			}
		}
	}
	return nil
}
