package integration

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// A history's input is a cost, or minus the cost of a refund. Its output is what Allow said.
type answer struct {
	allowed   bool
	remaining int
}

func TestAllowsAndRefundsAreLinearizable(t *testing.T) {
	t.Parallel()
	const limit, clients = 12, 8
	counter := porcupine.Model{
		Init: func() any { return 0 },
		Step: func(state, input, output any) (bool, any) {
			used, cost := state.(int), input.(int)
			allowed := used+cost <= limit
			if allowed {
				used += cost
			}
			return cost < 0 || output == answer{allowed, limit - used}, used
		},
	}

	server, now := redistest.Start(t), time.Now()
	window, sliding, bucket := limiter.Window(limit, time.Hour), limiter.Sliding(limit, time.Hour), limiter.Bucket(1, time.Hour, limit)
	for name, policy := range map[string]limiter.Policy{
		"window": {window}, "sliding": {sliding}, "bucket": {bucket}, "all": {window, sliding, bucket},
	} {
		patient := limiter.WithTimeout(patience)
		var limiters []*limiter.Limiter
		for range 2 { // the clock stands still, because a bucket's refund keeps back what has refilled
			limiters = append(limiters, build(t, server.Freeze(now).Pool(), name, policy, patient))
		}
		histories := make([][]porcupine.Operation, clients)
		began := time.Now()
		atOnce(clients, func(client int) {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			var held limiter.Result
			var cost int
			for range 200 {
				op := porcupine.Operation{ClientId: client, Call: int64(time.Since(began))}
				var err error
				if held.Allowed {
					op.Input, err = -cost, held.Refund(ctx)
					held = limiter.Result{}
				} else {
					cost = 1 + random.IntN(5)
					held, err = limiters[client%2].AllowN(ctx, "alice", cost)
					op.Input, op.Output = cost, answer{held.Allowed, held.Remaining}
				}
				op.Return = int64(time.Since(began))
				assert.NoError(t, err)
				histories[client] = append(histories[client], op)
			}
		})
		history := slices.Concat(histories...)
		require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(counter, history, patience), name)

		refusal := slices.IndexFunc(history, func(op porcupine.Operation) bool { return op.Output != nil && !op.Output.(answer).allowed })
		require.GreaterOrEqual(t, refusal, 0, "the clients must contend")
		history[refusal].Output = answer{false, limit}
		assert.Equal(t, porcupine.Illegal, porcupine.CheckOperationsTimeout(counter, history, patience), "the check can fail")
	}
}
