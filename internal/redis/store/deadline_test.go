package store

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestASharedDeadlineLeavesEachCallNearlyAllItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms = time.Millisecond
		var d sharedDeadline
		for _, call := range []struct{ after, limit, want time.Duration }{
			{0, 100 * ms, 100 * ms}, {ms, 100 * ms, 99 * ms}, {ms, 100 * ms, 100 * ms},
			{0, 40 * ms, 40 * ms}, {0, 100 * ms, 100 * ms}, {time.Second, 100 * ms, 100 * ms},
		} {
			time.Sleep(call.after)
			ctx := d.within(call.limit)
			if ends, _ := ctx.Deadline(); time.Until(ends) != call.want || ctx.Err() != nil {
				t.Errorf("%v: %v is left, %v", call, time.Until(ends), ctx.Err())
			}
		}
	})
}
