package writebehind

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/format/gotype"
	"github.com/larder-cache/larder/internal/journal"
)

// A Write is the last Put or Delete of one key, as the sink gets it.
type Write[K comparable, V any] struct {
	Key     K
	Value   V // zero if Deleted
	Deleted bool

	// Seq is greater for each later Write of the key, and the same on a retry.
	Seq int64
}

// Cache is a larder.Cache whose writes reach the source later. It is safe for
// concurrent use.
type Cache[K comparable, V any] struct {
	base[K, V, Write[K, V]]
	codec larder.Codec
	load  func(context.Context, K) (V, error)

	warnForm rate.Sometimes
}

// New returns a Cache that reads the source with load and writes it with sink, and
// starts its flusher. Close it before the client.
//
// name, K and load are as for larder.New, except that load is required, K has no
// variant fields, and a text marshaler must also be an unmarshaler.
func New[K comparable, V any](client *larder.Client, name string,
	load func(context.Context, K) (V, error), sink func(context.Context, []Write[K, V]) error, opts Options[K, V],
) (*Cache[K, V], error) {
	if load == nil {
		return nil, errNoLoader
	}
	c := &Cache[K, V]{codec: opts.Cache.Codec, load: load}
	if c.codec.Name == "" {
		c.codec = larder.Codec{Name: "json", Marshal: json.Marshal, Unmarshal: json.Unmarshal}
	}
	c.convert = c.toWrite
	if err := c.prepare(client, name, sink, opts); err != nil {
		return nil, err
	}
	if err := c.start(client, journal.Values, c.loadOne, c.loadMany); err != nil {
		return nil, err
	}
	return c, nil
}

var errNoLoader = errors.New("writebehind: the loader must not be nil")

// Put returns nil once the value is in the journal. Reads then see it, in this
// process at once and in others within MaxLag. See ErrFull and ErrUnconfirmed.
//
// It refuses a value that would lose data in the codec, such as one with a field
// that JSON leaves out, text that is not UTF-8, or 2^53+1 inside an interface.
func (c *Cache[K, V]) Put(ctx context.Context, key K, value V) error {
	body := journal.Body{Op: journal.Put, Codec: c.codec.Name}
	var decoded V // is what the sink will get, and shares nothing with the caller
	var err error
	if body.Value, err = c.codec.Marshal(&value); err == nil {
		decoded, err = c.decode(body)
	}
	if err == nil {
		err = c.checkKept(value, decoded)
	}
	if err != nil {
		return c.wrap(fmt.Errorf("encoding a value: %w", err))
	}
	return c.write(ctx, key, body, decoded, nil)
}

// checkKept returns an error that names the fields whose data decoded lacks. It
// warns of the first field that has only changed its form.
func (c *Cache[K, V]) checkKept(value, decoded V) error {
	var lost []string
	for _, change := range gotype.Changes(value, decoded) {
		field := cmp.Or(change.Path, "the value itself")
		if change.Lost {
			lost = append(lost, field)
			continue
		}
		c.warnForm.Do(func() {
			c.log.Warn("writebehind: the sink gets a field in another type or time zone than was put", "field", field)
		})
	}
	if len(lost) > 0 {
		return fmt.Errorf("the codec %q changes %s, so the sink would get another value; clear what need not be stored, or set Options.Cache.Codec",
			c.codec.Name, strings.Join(lost, ", "))
	}
	return nil
}

// Delete is Put for the absence of a value: reads return larder.ErrNotFound.
func (c *Cache[K, V]) Delete(ctx context.Context, key K) error {
	var none V
	return c.write(ctx, key, journal.Body{Op: journal.Delete}, none, larder.ErrNotFound)
}

// write journals body as the commit of a write-through, after which a read of the
// key returns value and absent.
func (c *Cache[K, V]) write(ctx context.Context, key K, body journal.Body, value V, absent error) error {
	var refused error
	attempted := false
	_, err := c.cache.Write(ctx, key, func(ctx context.Context) (V, error) {
		if attempted, refused = true, c.append(ctx, key, body, 0); refused != nil {
			return value, refused
		}
		return value, absent
	})
	if !attempted {
		return err
	}
	// An invalidation that failed is retried, and the flush repeats it. Reporting it
	// would say that a write failed which did not.
	return refused
}

// Get is larder.Cache.Get. A miss looks in the journal before it calls the loader;
// see Options.Strict for when it cannot.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) { return c.cache.Get(ctx, key) }

// GetMany is larder.Cache.GetMany, and sees the journal as Get does.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	return c.cache.GetMany(ctx, keys)
}

// Ref returns the Ref of key. Invalidating it leaves the journal as it is.
func (c *Cache[K, V]) Ref(key K) larder.Ref { return c.cache.Ref(key) }

// Flush returns nil once every write that any instance made before the call has
// reached the sink, or is a dead letter or an amount behind one. It retries until
// ctx ends. See ErrLost.
func (c *Cache[K, V]) Flush(ctx context.Context) error { return c.flush(ctx) }

// Close refuses further writes, calls Flush and stops the flusher. If it fails, what
// is left stays in Redis for another instance, or without Redis is lost. Later calls
// do nothing.
func (c *Cache[K, V]) Close(ctx context.Context) error { return c.close(ctx) }

func (c *Cache[K, V]) decode(body journal.Body) (value V, err error) {
	switch {
	case body.Op != journal.Put:
		return value, fmt.Errorf("%q is not an operation on values", body.Op)
	case body.Codec != c.codec.Name:
		return value, fmt.Errorf("it was encoded by the codec %q, not %q", body.Codec, c.codec.Name)
	}
	err = c.codec.Unmarshal(body.Value, &value)
	return value, err
}

func (c *Cache[K, V]) toWrite(key K, body journal.Body, stored journal.Record) (w Write[K, V], err error) {
	if w = (Write[K, V]{Key: key, Deleted: body.Op == journal.Delete, Seq: stored.Seq}); !w.Deleted {
		w.Value, err = c.decode(body)
	}
	return w, err
}

// unflushed returns the values that the journal has for keys, and the keys that it
// knows nothing of. It comes before the source is read. The other way round:
//
//	reader:  reads the old row
//	flusher: commits the new one, and removes it from the journal
//	reader:  finds nothing in the journal
func (c *Cache[K, V]) unflushed(ctx context.Context, keys []K) (values map[K]V, rest []K, err error) {
	ids, err := c.idsOf(keys)
	if err != nil {
		return nil, nil, err
	}
	values = map[K]V{}
	var snapshot journal.Snapshot
	err = c.readJournal(ctx, func(ctx context.Context) (err error) {
		snapshot, err = c.journal.Read(ctx, ids)
		return err
	})
	if err != nil {
		return values, keys, c.withoutJournal(ctx, err)
	}
	for i, key := range keys {
		sealed := snapshot.Keys[i].Waiting.Body
		if sealed == nil {
			sealed = snapshot.Keys[i].Sent.Body
		}
		if sealed == nil {
			rest = append(rest, key)
			continue
		}
		body, err := journal.OpenBody(c.core, ids[i], sealed)
		var w Write[K, V]
		if err == nil {
			w, err = c.toWrite(key, body, journal.Record{})
		}
		if err != nil {
			if err := c.withoutJournal(ctx, err); err != nil {
				return nil, nil, err
			}
			rest = append(rest, key)
		} else if !w.Deleted {
			values[key] = w.Value
		}
	}
	return values, rest, nil
}

func (c *Cache[K, V]) loadOne(ctx context.Context, key K) (V, error) {
	values, rest, err := c.unflushed(ctx, []K{key})
	if err == nil && len(rest) > 0 {
		return c.load(ctx, key)
	}
	value, found := values[key]
	if err == nil && !found {
		err = larder.ErrNotFound
	}
	return value, err
}

func (c *Cache[K, V]) loadMany(ctx context.Context, keys []K) (map[K]V, error) {
	values, rest, err := c.unflushed(ctx, keys)
	if err != nil || len(rest) == 0 {
		return values, err
	}
	loaded, err := c.opts.Cache.LoadMany(ctx, rest)
	for _, key := range rest { // any other key that it returns must not outrank the journal
		if value, found := loaded[key]; found {
			values[key] = value
		}
	}
	return values, err
}
