package larder

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/ref"
)

// Config configures a Client. The zero Config works.
type Config struct {
	// Namespace starts every Redis key. Use one for each service and environment:
	// processes that share it share entries and invalidations. It is up to 64
	// letters, digits and _ . / -, and "larder" if empty.
	Namespace string

	// MaxLag is the bound on staleness: how long after an invalidation another
	// process may still serve the old value, whatever fails. It is also how long
	// a local entry lasts while Redis is gone. Zero means 1s; the least is 20ms.
	MaxLag time.Duration

	// Timeout is how long a read waits for a silent Redis before it goes to the
	// loader. It must cover one round trip. With Open, it does not run while a login
	// or a long reply makes progress. Zero means 100ms.
	Timeout time.Duration

	// MaxLoads is how many loaders may run at once, over all the Client's caches.
	// It protects the database when Redis is gone or empty. Zero means 64.
	MaxLoads int

	// Logger gets changes of state, never a line for each read. Nil means
	// slog.Default.
	Logger *slog.Logger

	// Hooks observe loads, invalidations and audits. Each one is called.
	Hooks []Hooks

	// TLS turns TLS on, whatever the URL's scheme. For Open only.
	TLS *tls.Config

	// Credentials is asked for each new connection, so that passwords can rotate.
	// It takes the place of those in the URL. For Open only.
	Credentials func(context.Context) (user, password string, err error)

	// ReadReplicas reads entries from replicas, and asks the primary only if they
	// have none that is provably current. For Open with Sentinel or Cluster only.
	ReadReplicas bool

	// KeepAcrossFailover keeps entries when a primary restarts or is replaced,
	// rather than loading everything again. Processes send again the invalidations
	// that the new primary lacks. It gives up the bound for one that only processes
	// which have died knew of: that value can last until its TTL.
	KeepAcrossFailover bool

	// EncryptionKeys turn on AES-GCM for values in Redis. The first key encrypts,
	// and all of them decrypt.
	EncryptionKeys []EncryptionKey

	// IDSecret, of 16 bytes or more, replaces ids and tags in Redis by their HMAC.
	// Everything that uses the namespace, the relay too, needs the same one.
	IDSecret []byte

	// CompressAbove is the encoded size, in bytes, above which a value in Redis is
	// compressed. Zero means 4096; a negative number means never.
	CompressAbove int

	marks, maxPending int // tests shrink these
}

// EncryptionKey is a key for Config.EncryptionKeys.
type EncryptionKey struct {
	ID     string // stored with each value: up to 32 letters, digits and _ . -
	Secret []byte // 16, 24 or 32 random bytes
}

const minMaxLag = 20 * time.Millisecond

func (cfg Config) withDefaults() (Config, error) {
	cfg.Namespace = cmp.Or(cfg.Namespace, "larder")
	cfg.MaxLag = cmp.Or(cfg.MaxLag, time.Second)
	cfg.Timeout = cmp.Or(cfg.Timeout, 100*time.Millisecond)
	cfg.MaxLoads = cmp.Or(cfg.MaxLoads, 64)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("namespace", cfg.Namespace)
	cfg.Hooks = slices.Clone(cfg.Hooks)
	cfg.CompressAbove = cmp.Or(cfg.CompressAbove, 4096)
	cfg.marks = cmp.Or(cfg.marks, 1<<17)
	cfg.maxPending = cmp.Or(cfg.maxPending, 10_000)

	if err := ref.CheckName(cfg.Namespace); err != nil {
		return cfg, fmt.Errorf("larder: Config.Namespace %w", err)
	}
	// An unset variable must not turn protection off unnoticed.
	if cfg.IDSecret != nil && len(cfg.IDSecret) == 0 {
		return cfg, errors.New("larder: Config.IDSecret is empty; leave it nil to keep ids readable")
	}
	if cfg.EncryptionKeys != nil && len(cfg.EncryptionKeys) == 0 {
		return cfg, errors.New("larder: Config.EncryptionKeys is empty; leave it nil to keep values readable")
	}
	if cfg.MaxLoads < 0 {
		return cfg, fmt.Errorf("larder: Config.MaxLoads is negative (%d)", cfg.MaxLoads)
	}
	return cfg, cmp.Or(
		checkDuration("Config.MaxLag", cfg.MaxLag, minMaxLag),
		checkDuration("Config.Timeout", cfg.Timeout, time.Millisecond),
	)
}

// forNode returns the node's settings, but for its store.
func (cfg Config) forNode() (node.Config, error) {
	keys := make([]envelope.Key, len(cfg.EncryptionKeys))
	for i, key := range cfg.EncryptionKeys {
		keys[i] = envelope.Key(key)
	}
	sealer, err := envelope.NewSealer(keys, cfg.CompressAbove)
	if err != nil {
		return node.Config{}, fmt.Errorf("larder: Config.EncryptionKeys: %w", err)
	}
	hider, err := envelope.NewHider(cfg.IDSecret)
	if err != nil {
		return node.Config{}, fmt.Errorf("larder: Config.IDSecret: %w", err)
	}
	return node.Config{
		Namespace: cfg.Namespace, MaxLag: cfg.MaxLag, Timeout: cfg.Timeout,
		KeepAcrossFailover: cfg.KeepAcrossFailover, Marks: cfg.marks, MaxPending: cfg.maxPending,
		Hider: hider, Sealer: sealer, Logger: cfg.Logger,
	}, nil
}
