package waitqueue

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var start = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)

func woken(w *Waiter[string]) bool {
	select {
	case <-w.Woken():
		return true
	default:
		return false
	}
}

func TestWaitersAreServedInOrderOfArrivalWhateverTheOrderOfTheirRefusals(t *testing.T) {
	var set Set[string]
	waiters := make([]*Waiter[string], 500)
	for i := range waiters {
		waiters[i], _ = set.Arrive("key", []int64{1}, time.Time{})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, i := range random.Perm(len(waiters)) {
		waiters[i].Refused(new(string), start)
	}
	var staying []*Waiter[string]
	for i, w := range waiters {
		if i > 0 && random.IntN(3) == 0 {
			w.Leave(nil, start)
		} else {
			staying = append(staying, w)
		}
	}

	for i, w := range staying {
		for _, later := range staying[i+1:] {
			ask, _ := later.Turn()
			require.False(t, ask)
		}
		ask, _ := w.Turn()
		require.True(t, ask, i)
		w.Leave([]int64{0}, start)
	}
	assert.Empty(t, set.queues)
}

func TestARefusalDismissesOnlyThoseWhoCannotWaitAndWereThereWhenItWasAsked(t *testing.T) {
	var set Set[string]
	arrive := func(patience time.Duration) *Waiter[string] {
		w, _ := set.Arrive("key", []int64{1}, start.Add(patience))
		return w
	}
	refusal := "an hour"
	first := arrive(24 * time.Hour)
	require.True(t, first.Refused(&refusal, start))
	patient, hasty, exact := arrive(2*time.Hour), arrive(time.Minute), arrive(time.Hour)
	first.Turn()
	newcomer := arrive(time.Second)

	first.Refused(&refusal, start.Add(time.Hour))
	for w, dismissed := range map[*Waiter[string]]bool{patient: false, hasty: true, exact: true, newcomer: false} {
		assert.Equal(t, dismissed, woken(w))
		_, tooLate := w.Turn()
		assert.Equal(t, dismissed, tooLate == &refusal)
	}

	require.True(t, woken(first), "it asks again for the newcomer")
	first.Turn()
	first.Refused(&refusal, start.Add(time.Hour))
	_, tooLate := newcomer.Turn()
	assert.Same(t, &refusal, tooLate)
	assert.False(t, woken(first))
}

// BenchmarkServing serves a queue in which each waiter is refused once, and then
// admitted. The time for each waiter should hardly grow with the queue.
func BenchmarkServing(b *testing.B) {
	for _, length := range []int{2_000, 40_000} {
		b.Run(strconv.Itoa(length), func(b *testing.B) {
			for b.Loop() {
				var set Set[string]
				waiters := make([]*Waiter[string], length)
				for i := range waiters {
					waiters[i], _ = set.Arrive("key", []int64{1}, start.Add(time.Hour))
					waiters[i].Refused(new(string), start)
				}
				for _, w := range waiters {
					w.Refused(new(string), start)
					w.Turn()
					w.Leave([]int64{0}, start)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*length), "ns/waiter")
		})
	}
}
