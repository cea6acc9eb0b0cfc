package journal_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/journal"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func cores(t *testing.T) (inRedis, inProcess addon.Core) {
	open := func(url string) addon.Core {
		client := must(larder.Open(url, larder.Config{Timeout: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)}))
		t.Cleanup(func() { _ = client.Close(context.Background()) })
		return addon.Of(client)
	}
	return open(testserver.StartRedis(t).URL()), open("")
}

func want(size int, lease time.Duration) journal.Want {
	return journal.Want{Size: size, Lease: lease, Fresh: true, Retries: true, Age: time.Hour, UpTo: math.MaxInt64}
}

func TestAFailureUnderAnExpiredLeaseChangesNothing(t *testing.T) {
	inRedis, inProcess := cores(t)
	for _, core := range []addon.Core{inRedis, inProcess} {
		j, ctx := journal.Open(core, journal.Config{Name: "c", Kind: journal.Counters, Limit: 1}), t.Context()
		must(j.Append(ctx, "c:a", journal.Part{Body: []byte("b"), Amount: 5}))
		late := must(j.Claim(ctx, want(1, time.Microsecond)))
		var current journal.Batch
		testserver.Eventually(t, "the lease to end", func() bool {
			current = must(j.Claim(ctx, want(1, time.Hour)))
			return current.Retry
		})
		if r := current.Records[0]; r.Seq != late.Records[0].Seq || r.Amount != 5 {
			t.Errorf("%+v was taken over as %+v", late.Records[0], r)
		}
		died := must(j.Fail(ctx, late, journal.Failure{Split: 1, MaxFailures: 1, RecordAtFault: true}))
		if again := must(j.Claim(ctx, want(1, time.Hour))); died || len(again.Records) > 0 {
			t.Errorf("a late failure made a dead letter (%v) or freed %v", died, again.Records)
		}
	}
}

func TestLargeValuesEndABatchEarly(t *testing.T) {
	inRedis, inProcess := cores(t)
	for _, core := range []addon.Core{inRedis, inProcess} {
		j := journal.Open(core, journal.Config{Name: "c", Kind: journal.Values, Limit: 10})
		for _, id := range []string{"c:a", "c:b", "c:c"} {
			must(j.Append(t.Context(), id, journal.Part{Body: make([]byte, 4<<20)}))
		}
		for _, size := range []int{2, 1} {
			if got := len(must(j.Claim(t.Context(), want(10, time.Hour))).Records); got != size {
				t.Errorf("a batch of %d, want %d", got, size)
			}
		}
	}
}

// A twin is one journal of a pair that is put through the same steps.
type twin struct {
	journal.Journal
	batches []journal.Batch
}

func TestTheJournalInTheProcessBehavesAsTheOneInRedis(t *testing.T) {
	inRedis, inProcess := cores(t)
	ctx, ids, runs := t.Context(), []string{"a", "b", "c"}, 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		cfg := journal.Config{Name: fmt.Sprint(runs), Kind: rapid.SampledFrom([]journal.Kind{journal.Values, journal.Counters}).Draw(t, "kind"), Limit: 2}
		twins := []*twin{{Journal: journal.Open(inRedis, cfg)}, {Journal: journal.Open(inProcess, cfg)}}
		both := func(step func(*twin) string) {
			if a, b := step(twins[0]), step(twins[1]); a != b {
				t.Fatalf("in Redis %s, in the process %s", a, b)
			}
		}
		for i := range 20 {
			id, pick, atFault := rapid.SampledFrom(ids).Draw(t, "id"), rapid.IntRange(0, 2).Draw(t, "pick"), rapid.Bool().Draw(t, "atFault")
			op := rapid.SampledFrom([]string{"append", "claim", "ack", "fail"}).Draw(t, "op")
			both(func(j *twin) string {
				recent := len(j.batches) - 1 - pick
				switch {
				case op == "append":
					write := journal.Part{Body: fmt.Append(nil, i)}
					if cfg.Kind == journal.Counters {
						write.Amount = int64(i)
					}
					ready, err := j.Append(ctx, id, write)
					return fmt.Sprint(ready, errors.Is(err, journal.ErrFull), err == nil)
				case op == "claim":
					time.Sleep(2 * time.Microsecond) // leases are told apart by their ends
					b := must(j.Claim(ctx, want(1, time.Hour)))
					if len(b.Records) == 0 {
						return "nothing"
					}
					j.batches = append(j.batches, b)
					r := b.Records[0]
					return fmt.Sprint(b.Retry, r.ID, r.Part, r.Attempts)
				case recent < 0:
					return ""
				case op == "ack":
					return fmt.Sprint(j.Ack(ctx, j.batches[recent].Records))
				}
				return fmt.Sprint(j.Fail(ctx, j.batches[recent], journal.Failure{Split: 1, MaxFailures: 1 + pick, RecordAtFault: atFault}))
			})
		}
		both(func(j *twin) string {
			status := must(j.Status(ctx))
			state := []any{status.Pending, status.Dead}
			for u := range slices.Values(must(j.Read(ctx, ids)).Keys) {
				if state = append(state, u.Waiting.Amount, u.Sent.Amount, u.Seq != 0); cfg.Kind == journal.Values {
					state = append(state, u.Waiting.Body, u.Sent.Body)
				}
			}
			return fmt.Sprint(state)
		})
	})
}
