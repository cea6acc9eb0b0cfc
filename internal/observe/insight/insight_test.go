package insight

import (
	"slices"
	"testing"
)

func TestRemovingAReplacedReporterKeepsItsSuccessor(t *testing.T) {
	var r Reporters[int]
	removeB := r.Add("b", func() int { return 2 })
	removeOldA := r.Add("a", func() int { return 0 })
	r.Add("a", func() int { return 1 })
	removeOldA()
	if got := r.Read(); !slices.Equal(got, []int{1, 2}) {
		t.Errorf("got %v", got)
	}
	removeB()
	if got := r.Read(); !slices.Equal(got, []int{1}) {
		t.Errorf("got %v", got)
	}
}
