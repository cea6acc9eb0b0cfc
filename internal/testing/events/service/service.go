// Package service is a small user of Larder, for the tests of package events.
package service

import (
	"context"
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
