package outbox

import "testing"

func TestCheckpointsStayBoundedAndPassOneByOneBehindABacklog(t *testing.T) {
	t.Parallel()
	const last = 10 * maxCheckpoints
	var cs checkpoints[int64]
	for time := int64(1); time <= last; time++ {
		cs.add(time, []span{{empty: true}, {lowest: 1, highest: time}})
	}
	if len(cs) > maxCheckpoints {
		t.Errorf("%d checkpoints are kept", len(cs))
	}
	steps := 0
	for lowest := int64(1); lowest <= last; lowest++ {
		if time, ok := cs.passed([]span{{lowest: 1, highest: 1}, {lowest: lowest, highest: last}}); ok {
			if steps++; time >= lowest {
				t.Fatalf("time %d passed while row %d waits", time, lowest)
			}
		}
	}
	if time, _ := cs.passed([]span{{empty: true}, {empty: true}}); time != last || steps < maxCheckpoints/2 {
		t.Errorf("reached time %d in %d steps, want %d in at least %d", time, steps, last, maxCheckpoints/2)
	}
}
