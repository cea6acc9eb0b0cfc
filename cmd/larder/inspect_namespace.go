package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/observe/doctor"
	"github.com/larder-cache/larder/internal/redis/connect"
	"github.com/larder-cache/larder/internal/redis/store"
)

// statusNoNamespace is the exit status when Redis has no log for the namespace.
const statusNoNamespace = 3

// A visit is a namespace in Redis, opened without joining it. A larder.Client
// would start an epoch where there is none, and so hide a mistyped namespace.
type visit struct {
	namespace doctor.Namespace
	local     *larder.Client // has no Redis; it knows how ids are hidden and values sealed
}

// visit opens no connection yet.
func (s *settings) visit() (*visit, error) {
	url := s.redisURL()
	if url == "" {
		return nil, errNoRedis
	}
	target, err := connect.Parse(url)
	if err != nil {
		return nil, err
	}
	config, err := s.config()
	if err != nil {
		return nil, err
	}
	hider, err := envelope.NewHider(config.IDSecret)
	if err != nil {
		return nil, fmt.Errorf("LARDER_ID_SECRET: %w", err)
	}
	local, err := larder.Open("", config)
	if err != nil {
		return nil, err
	}
	return &visit{local: local, namespace: doctor.Namespace{
		Name: config.Namespace, Where: target.String(), Secret: hider.Fingerprint(),
		Store: store.New(store.Config{
			Primary: target.Open(connect.Settings{Timeout: config.Timeout}), Owned: true,
			Namespace: config.Namespace, Secret: hider.Fingerprint(), Timeout: config.Timeout,
		}),
	}}, nil
}

func (v *visit) close() {
	closeClient(v.local)
	_ = v.namespace.Store.Close() // each command has reported its own outcome
}

// hide returns a Ref as it appears in Redis.
func (v *visit) hide(text string) string { return addon.Of(v.local).Hider().HideRef(text) }

// requireLog returns an error unless Redis answers and has the namespace's log.
func (v *visit) requireLog(ctx context.Context) (store.Head, error) {
	head, err := v.namespace.Store.Head(ctx)
	if err == nil && head.Epoch == 0 {
		err = store.ErrNoLog
	}
	return head, v.explain(err)
}

// explain adds the server and the next step to an error from Redis.
func (v *visit) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNoLog):
		return &exitError{statusNoNamespace, fmt.Errorf("namespace %s has no log at %s, so nothing is cached in it\n"+
			"check LARDER_NAMESPACE or --namespace; `larder doctor` lists the namespaces there", v.namespace.Name, v.namespace.Where)}
	}
	return fmt.Errorf("the Redis at %s failed: %s\n%s", v.namespace.Where, v.namespace.Cause(err), doctor.NextStep(err))
}
