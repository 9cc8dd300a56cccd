package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
)

func TestARushNeverOversells(t *testing.T) {
	s := sale{opens: time.Date(2026, 6, 1, 10, 0, 0, 0, time.UTC), slot: time.Hour, slots: 3, perSlot: 20}
	server, err := embedded.StartAt(s.opens.Add(-time.Minute))
	require.NoError(t, err)
	defer server.Close()
	office, err := open(server.Pool(), s)
	require.NoError(t, err)

	var tickets [100]atomic.Int64 // by buyer
	rush := func() int64 {
		var sold atomic.Int64
		var clicks sync.WaitGroup
		for click := range 2 * len(tickets) {
			clicks.Go(func() {
				res, err := office.buy(t.Context(), fmt.Sprint(click/2))
				if assert.NoError(t, err) && res.Allowed {
					sold.Add(1)
					assert.EqualValues(t, 1, tickets[click/2].Add(1), "one each")
				}
			})
		}
		clicks.Wait()
		return sold.Load()
	}

	early, err := office.buy(t.Context(), "early")
	require.NoError(t, err)
	assert.Equal(t, time.Minute, early.RetryAfter)
	server.Advance(time.Minute)
	for range s.slots {
		assert.EqualValues(t, s.perSlot, rush())
		server.Advance(s.slot)
	}
	_, err = office.buy(t.Context(), "late")
	assert.ErrorIs(t, err, limiter.ErrNever)
}
