package larder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/read/entry"
)

// warmBatch is how many keys Warm gives to one LoadMany call.
const warmBatch = 100

// WarmOptions configure Cache.Warm.
type WarmOptions struct {
	// Concurrency is how many loader calls run at once. Zero means 4.
	Concurrency int

	// Progress is called as keys are finished, one call at a time.
	Progress func(WarmProgress)
}

// WarmProgress says how far Cache.Warm has come.
type WarmProgress struct {
	Done   int // keys finished, whatever the outcome
	Failed int // those of them that failed; not found is no failure
}

// Warm reads every key, so that later reads hit. Keys that are cached already
// are not loaded again. With Options.LoadMany it loads 100 in a call. It goes on
// after a failure, and returns the first, but stops when ctx ends.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], opts WarmOptions) error {
	w, err := c.core.newWarming(opts)
	if err != nil {
		return err
	}
	warm := func(batch []K) {
		w.start(len(batch), func() (failed int, first error) {
			_, err := c.GetMany(ctx, batch)
			if failures, ok := err.(*BatchError[K]); ok { //nolint:errorlint // GetMany returns it unwrapped
				return len(failures.Errors), failures.first
			}
			return 0, err
		})
	}

	var batch []K
	for key := range keys {
		if ctx.Err() != nil {
			break
		}
		batch = append(batch, entry.KeyAs[K](c.box(key))) // the sequence may reuse the memory of its keys
		if len(batch) == w.batchSize {
			warm(batch)
			batch = nil
		}
	}
	if len(batch) > 0 {
		warm(batch)
	}
	return w.wait(ctx)
}

// A warming is one call of Warm.
type warming struct {
	cache     string
	batchSize int
	report    func(WarmProgress)
	group     errgroup.Group

	mu       sync.Mutex // protects progress, and is held while report runs
	progress WarmProgress
}

func (c *cacheCore) newWarming(opts WarmOptions) (*warming, error) {
	if opts.Concurrency < 0 {
		return nil, errors.New("larder: WarmOptions.Concurrency is negative")
	}
	w := &warming{cache: c.name, batchSize: 1, report: opts.Progress}
	if c.loader.User.Many != nil {
		w.batchSize = warmBatch
	}
	w.group.SetLimit(cmp.Or(opts.Concurrency, 4))
	return w, nil
}

// start has a batch of size keys read, once fewer than Concurrency are being read.
func (w *warming) start(size int, read func() (failed int, first error)) {
	w.group.Go(func() error {
		failed, err := read()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.progress.Done += size
		w.progress.Failed += failed
		if w.report != nil {
			w.report(w.progress)
		}
		return err
	})
}

func (w *warming) wait(ctx context.Context) error {
	if err := w.group.Wait(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("larder: cache %s: %d of %d keys failed to warm, the first with: %w", w.cache, w.progress.Failed, w.progress.Done, err)
	}
	return ctx.Err()
}
