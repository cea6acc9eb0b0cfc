package writebehind

import (
	"cmp"
	"fmt"
	"time"

	"github.com/larder-cache/larder"
)

// Options configure a Cache or a Counter. The zero Options work.
type Options[K comparable, V any] struct {
	// Cache configures the larder.Cache that reads go through. Its Codec also encodes
	// the journal's values.
	Cache larder.Options[K, V]

	// Interval is how long a write waits for others to coalesce with. Zero means 1s.
	Interval time.Duration

	// BatchSize is the most keys in one call of the sink. When that many are waiting
	// they go at once. Zero means 1,000; the most is 10,000.
	BatchSize int

	// MaxPending is the most keys in the journal, dead letters included. Writes to
	// further keys fail with ErrFull. Zero means 100,000.
	MaxPending int

	// SinkTimeout ends the sink's context. After twice as long, another flusher takes
	// the batch over. Zero means 10s.
	SinkTimeout time.Duration

	// MaxAttempts is how often a record may fail alone before it becomes a dead
	// letter. It does so only if the sink has accepted something since the record
	// first failed, so an outage makes none. Zero means 5.
	MaxAttempts int

	// Replicas is how many Redis replicas must have a write before it returns, and a
	// batch before it is sent. It has no effect without Redis.
	Replicas int

	// Strict makes a read fail if it needs the journal and cannot read it. Otherwise
	// it returns what the source has, which may lack unflushed writes. Set it if you
	// write back what you read.
	Strict bool

	// Invalidates returns what to invalidate, besides the key, once a write to it has
	// been flushed: entries whose loaders query the same rows.
	Invalidates func(K) []larder.Ref
}

func (o Options[K, V]) withDefaults() (Options[K, V], error) {
	o.Interval = cmp.Or(o.Interval, time.Second)
	o.BatchSize = cmp.Or(o.BatchSize, 1000)
	o.MaxPending = cmp.Or(o.MaxPending, 100_000)
	o.SinkTimeout = cmp.Or(o.SinkTimeout, 10*time.Second)
	o.MaxAttempts = cmp.Or(o.MaxAttempts, 5)

	const most = 1_000_000_000
	return o, cmp.Or(
		checkRange("Interval", o.Interval, time.Millisecond, 24*time.Hour),
		checkRange("BatchSize", o.BatchSize, 1, 10_000),
		checkRange("MaxPending", o.MaxPending, 1, most),
		checkRange("SinkTimeout", o.SinkTimeout, time.Millisecond, time.Hour),
		checkRange("MaxAttempts", o.MaxAttempts, 1, most),
		checkRange("Replicas", o.Replicas, 0, 100),
	)
}

func checkRange[T int | time.Duration](field string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("writebehind: Options.%s is %v; it must be from %v to %v", field, value, least, most)
	}
	return nil
}
