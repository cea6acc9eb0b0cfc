package larder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"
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
	if opts.Concurrency < 0 {
		return errors.New("larder: WarmOptions.Concurrency is negative")
	}
	var (
		group    errgroup.Group
		mu       sync.Mutex // protects progress, and is held while Progress runs
		progress WarmProgress
	)
	group.SetLimit(cmp.Or(opts.Concurrency, 4))
	warm := func(batch []K) {
		group.Go(func() error {
			_, err := c.GetMany(ctx, batch)
			mu.Lock()
			defer mu.Unlock()
			progress.Done += len(batch)
			if failures, ok := errors.AsType[*BatchError[K]](err); ok {
				progress.Failed, err = progress.Failed+len(failures.Errors), failures.first
			}
			if opts.Progress != nil {
				opts.Progress(progress)
			}
			return err
		})
	}

	var batch []K
	for key := range keys {
		if ctx.Err() != nil {
			break
		}
		if batch = append(batch, key); c.opts.LoadMany == nil || len(batch) == warmBatch {
			warm(batch)
			batch = nil
		}
	}
	if len(batch) > 0 {
		warm(batch)
	}
	if err := group.Wait(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("larder: cache %s: %d of %d keys failed to warm, the first with: %w", c.name, progress.Failed, progress.Done, err)
	}
	return ctx.Err()
}
