package larderpg_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// A load reads a table that is not followed, something happens, and a second read joins that load.
func TestAResultThatIsNotFollowedAnswersNoLaterRead(t *testing.T) {
	const update, shortLag = "UPDATE late SET n = 2", 500 * time.Millisecond
	for name, c := range map[string]struct {
		commitLag time.Duration
		meanwhile func(*shop)
	}{
		"an own write": {time.Minute, func(s *shop) {
			_, err := s.pool.Exec(s.tb.Context(), update)
			noError(s.tb, err)
		}},
		"a commit and Sync": {time.Minute, func(s *shop) { s.write(update) }},
		"a commit and CommitLag": {shortLag, func(s *shop) {
			_, err := s.other.Exec(s.tb.Context(), update)
			noError(s.tb, err)
			time.Sleep(shortLag)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShopWith(t, postgres.NewDatabase(t), "", larderpg.Config{CommitLag: c.commitLag})
			s.write("CREATE TABLE late AS SELECT 1 AS n; ALTER TABLE late REPLICA IDENTITY NOTHING")
			load, read, joined := selecting(s.pool, "SELECT n FROM late"), make(chan struct{}), make(chan struct{})
			var first sync.WaitGroup
			defer first.Wait()
			first.Go(func() {
				_, _ = s.cache.GetWith(t.Context(), "n", func(ctx context.Context) (string, error) { // an error would reach the second read
					value, err := load(ctx)
					close(read)
					<-joined
					return value + " first", err
				})
			})
			<-read
			c.meanwhile(s)
			got, err := s.cache.GetWith(testserver.Watched(t.Context(), func() { close(joined) }), "n", load)
			if got != "[[2]]" || err != nil {
				t.Errorf("got %s, %v", got, err)
			}
		})
	}
}
