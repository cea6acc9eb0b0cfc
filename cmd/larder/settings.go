package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/format/ref"
)

// settings are what all commands share. The environment is read when a command
// asks, never as a flag's default, which --help would print.
type settings struct{ flags *pflag.FlagSet }

func newSettings(flags *pflag.FlagSet) *settings {
	flags.String("redis-url", "", "Redis `URL` (overrides REDIS_URL)")
	flags.String("database-url", "", "PostgreSQL `URL` (overrides DATABASE_URL)")
	flags.String("namespace", "", "the application's namespace `NAME` (overrides LARDER_NAMESPACE)")
	return &settings{flags}
}

// lookup returns a flag if it was given, even empty, and else its variable.
func (s *settings) lookup(flag, variable string) string {
	if f := s.flags.Lookup(flag); f.Changed {
		return strings.TrimSpace(f.Value.String())
	}
	return strings.TrimSpace(os.Getenv(variable))
}

// redisURL and databaseURL return "" if there is none. They may hold passwords.
func (s *settings) redisURL() string    { return s.lookup("redis-url", "REDIS_URL") }
func (s *settings) databaseURL() string { return s.lookup("database-url", "DATABASE_URL") }

func (s *settings) namespace() (string, error) {
	namespace := cmp.Or(s.lookup("namespace", "LARDER_NAMESPACE"), "larder")
	if err := ref.CheckName(namespace); err != nil {
		return "", fmt.Errorf("the namespace (LARDER_NAMESPACE or --namespace) %w", err)
	}
	return namespace, nil
}

// config returns the namespace and secrets, with a logger that discards everything.
func (s *settings) config() (larder.Config, error) {
	namespace, err := s.namespace()
	if err != nil {
		return larder.Config{}, err
	}
	// No request waits on a command, so it can be more patient than an application.
	// It serves no entries, so it leaves it to the application whether a failover ends them.
	config := larder.Config{
		Namespace: namespace, Timeout: 2 * time.Second, KeepAcrossFailover: true, Logger: slog.New(slog.DiscardHandler),
	}
	if config.IDSecret, err = decodeSecret(os.Getenv("LARDER_ID_SECRET")); err != nil {
		return larder.Config{}, errors.New("LARDER_ID_SECRET is not base64; encode the bytes of the application's Config.IDSecret")
	}
	for i, item := range strings.Split(os.Getenv("LARDER_ENCRYPTION_KEYS"), ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		id, text, _ := strings.Cut(item, ":")
		secret, err := decodeSecret(text)
		if id = strings.TrimSpace(id); err != nil || id == "" || secret == nil {
			return larder.Config{}, fmt.Errorf("item %d of LARDER_ENCRYPTION_KEYS is not of the form id:base64", i+1)
		}
		config.EncryptionKeys = append(config.EncryptionKeys, larder.EncryptionKey{ID: id, Secret: secret})
	}
	return config, nil
}

// decodeSecret reads either base64 alphabet, padded or not. It returns nil for no text.
func decodeSecret(text string) ([]byte, error) {
	if text = strings.TrimSpace(text); text == "" {
		return nil, nil
	}
	return base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(text, "=")))
}

var errNoRedis = errors.New("no Redis is named; set REDIS_URL or pass --redis-url, as in redis://localhost:6379")

// openClient opens a client on Redis, which need not be up. Each function in
// adjust may change the configuration first. Close the client with closeClient.
func (s *settings) openClient(adjust ...func(*larder.Config)) (*larder.Client, error) {
	url := s.redisURL()
	if url == "" {
		return nil, errNoRedis
	}
	config, err := s.config()
	if err != nil {
		return nil, err
	}
	for _, change := range adjust {
		change(&config)
	}
	return larder.Open(url, config)
}

// closeClient closes c without waiting long for a Redis that is down.
func closeClient(c *larder.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = c.Close(ctx) // each command has reported its own outcome
}
