package trace

import "container/heap"

// queue gives records back by their time, and those of one time in the order that they came.
type queue struct {
	entries []entry
	pushed  int
}

type entry struct {
	Record
	order int
}

func (q *queue) push(record Record) {
	q.pushed++
	heap.Push(q, entry{record, q.pushed})
}

func (q *queue) pop() Record   { return heap.Pop(q).(entry).Record }
func (q *queue) first() Record { return q.entries[0].Record }

func (q *queue) Len() int      { return len(q.entries) }
func (q *queue) Swap(i, j int) { q.entries[i], q.entries[j] = q.entries[j], q.entries[i] }
func (q *queue) Push(item any) { q.entries = append(q.entries, item.(entry)) }

func (q *queue) Less(i, j int) bool {
	a, b := &q.entries[i], &q.entries[j]
	return a.Timestamp < b.Timestamp || a.Timestamp == b.Timestamp && a.order < b.order
}

func (q *queue) Pop() any {
	last := len(q.entries) - 1
	item := q.entries[last]
	q.entries[last] = entry{}
	q.entries = q.entries[:last]
	return item
}
