package journal

import "container/heap"

// A queue holds ids in the order of their scores, as a sorted set does in Redis.
type queue struct {
	items []scored
	index map[string]int
}

type scored struct {
	id    string
	score int64
}

func newQueue() *queue { return &queue{index: map[string]int{}} }

func (q *queue) set(id string, score int64) {
	q.remove(id)
	heap.Push(q, scored{id, score})
}

func (q *queue) remove(id string) {
	if i, ok := q.index[id]; ok {
		heap.Remove(q, i)
	}
}

func (q *queue) score(id string) (int64, bool) {
	if i, ok := q.index[id]; ok {
		return q.items[i].score, true
	}
	return 0, false
}

func (q *queue) lowest() (scored, bool) {
	if len(q.items) == 0 {
		return scored{}, false
	}
	return q.items[0], true
}

func (q *queue) Len() int           { return len(q.items) }
func (q *queue) Less(i, j int) bool { return q.items[i].score < q.items[j].score }

func (q *queue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	q.index[q.items[i].id], q.index[q.items[j].id] = i, j
}

func (q *queue) Push(item any) {
	q.index[item.(scored).id] = len(q.items)
	q.items = append(q.items, item.(scored))
}

func (q *queue) Pop() any {
	item := q.items[len(q.items)-1]
	q.items = q.items[:len(q.items)-1]
	delete(q.index, item.id)
	return item
}
