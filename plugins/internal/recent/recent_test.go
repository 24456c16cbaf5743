package recent

import "testing"

func TestMapKeepsItsCapacityAndNoMoreThanTwice(t *testing.T) {
	m := Map[uint64]{Capacity: 10}
	for id := range uint64(100) {
		m.Put(id, id)
		for age := range id + 1 {
			if value, ok := m.Get(id - age); age < 10 && (!ok || value != id-age) || age >= 20 && ok {
				t.Fatalf("after %d, the entry %d older gives %d, %v", id, age, value, ok)
			}
		}
	}
}
