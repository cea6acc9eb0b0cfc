package pgadmit_test

import (
	"slices"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgadmit"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

const (
	start = clock.Time(1)
	took  = 100 * time.Microsecond
)

var products = []pgshape.Shape{{Table: 7}}

// reload loads a known key until the query is paused, or long enough to show that it is not.
func reload(j *pgadmit.Judge, q *pgadmit.Query, hitsPerLoad int, now clock.Time) (unwanted []string) {
	for loads := 0; loads < 2000 && !q.Paused(now); loads++ {
		unwanted = j.Loaded(q, pgadmit.Load{Took: took, Cost: took / 4, Previous: now, Shapes: products}, now)
		q.Hit(took * time.Duration(hitsPerLoad))
	}
	return unwanted
}

func TestAQueryIsPausedOnlyIfItDoesNotPay(t *testing.T) {
	j, good, bad := pgadmit.NewJudge(), new(pgadmit.Query), new(pgadmit.Query)
	if reload(j, good, 1, start); good.Paused(start) {
		t.Error("a query with one hit for each load is paused")
	}
	if unwanted := reload(j, bad, 0, start); !bad.Paused(start) || unwanted != nil {
		t.Errorf("paused is %v, and %q are unwanted though another query has them", bad.Paused(start), unwanted)
	}
	if unwanted := reload(j, good, 0, start); !slices.Equal(unwanted, []string{products[0].Group()}) {
		t.Errorf("once both are paused, %q are unwanted", unwanted)
	}
}

func TestPausesGrowUntilTheWorkloadChanges(t *testing.T) {
	j, q, now := pgadmit.NewJudge(), new(pgadmit.Query), start
	pause := func() (length time.Duration) {
		reload(j, q, 0, now)
		for ; q.Paused(now); now = now.Add(time.Second) {
			length += time.Second
		}
		return length
	}
	got := []time.Duration{pause(), pause(), pause(), pause(), pause()}
	reload(j, q, 5, now)
	got = append(got, pause())
	if want := []time.Duration{time.Second, 4 * time.Second, 16 * time.Second, time.Minute, time.Minute, time.Second}; !slices.Equal(got, want) {
		t.Errorf("the pauses were %v, want %v", got, want)
	}
}

func TestKeysThatAreReadOnceMakeAQuerySelective(t *testing.T) {
	j, q := pgadmit.NewJudge(), new(pgadmit.Query)
	for range 128 {
		j.Loaded(q, pgadmit.Load{Took: took}, start)
	}
	if !q.Selective() || q.Paused(start) {
		t.Errorf("selective is %v, and paused %v", q.Selective(), q.Paused(start))
	}
}

func TestKeysThatNeverComeAgainPauseAQuery(t *testing.T) {
	for _, hits := range []bool{false, true} {
		j, q := pgadmit.NewJudge(), new(pgadmit.Query)
		j.Loaded(q, pgadmit.Load{Took: took, Shapes: products}, start)
		var unwanted []string
		for i := 0; i < 10_000 && !q.Paused(start); i++ {
			if unwanted = j.Unseen(q, start); hits && i%1000 == 0 {
				q.Hit(took)
			}
		}
		if q.Paused(start) == hits || (unwanted == nil) != hits {
			t.Errorf("hits is %v, paused is %v, and %q are unwanted", hits, q.Paused(start), unwanted)
		}
	}
}

func TestWritersWaitsPauseATablesQueriesUnlessATypedCacheReadsIt(t *testing.T) {
	for _, pinned := range []bool{false, true} {
		var shares time.Duration
		j, q := pgadmit.NewJudge(), &pgadmit.Query{OnWait: func(share time.Duration) { shares += share }}
		j.Loaded(q, pgadmit.Load{Took: took, Shapes: products}, start)
		if pinned {
			j.Pin(products)
		}
		for range 1000 {
			q.Hit(took)
			j.Waited([]uint32{7, 8}, 2*took, start)
		}
		if q.Paused(start) == pinned || shares == 0 {
			t.Errorf("with pinned = %v, paused is %v after waits of %v", pinned, q.Paused(start), shares)
		}
	}
}

func TestAQueryThatPaysComesBackAfterAPause(t *testing.T) {
	for _, keys := range []int{100, 30_000} {
		j, q, now := pgadmit.NewJudge(), new(pgadmit.Query), start
		reload(j, q, 0, now)
		now = now.Add(time.Minute)
		for range keys { // the pause has ended every entry
			j.Loaded(q, pgadmit.Load{Took: took, Cost: 2 * took, Previous: start, Unchanged: true}, now)
		}
		if q.Paused(now) {
			t.Errorf("filling %d keys again has paused it", keys)
		}
	}
}

func TestAQueryThatNobodyAsksForLetsWritersGo(t *testing.T) {
	j, q := pgadmit.NewJudge(), new(pgadmit.Query)
	j.Loaded(q, pgadmit.Load{Took: took, Shapes: products}, start)
	q.Hit(took)
	for minutes, want := range []int{0, 0, 1, 0} {
		if unwanted := j.Changed(7, start.Add(time.Hour+time.Duration(minutes)*6*time.Minute)); len(unwanted) != want {
			t.Errorf("at change %d, %q are unwanted", minutes, unwanted)
		}
	}
}
