package integration

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

const (
	workerEnv = "LIMITER_TEST_WORKER" // holds the URL, in a process that is a worker
	quota     = 5000
	callers   = 16
)

var sharedPolicy = limiter.Policy{limiter.Window(quota, time.Hour), limiter.Sliding(2*quota, time.Hour), limiter.Bucket(1, time.Hour, 2*quota)}

// work prints a line for each admission, until the quota is gone. Each call
// also makes new keys, so that a kill finds the process making some.
func work(url string) {
	pool, _ := limiter.NewPool(url)
	shared, err := limiter.New(pool, "shared", sharedPolicy, limiter.WithTimeout(patience))
	if err != nil {
		log.Fatal(err)
	}
	atOnce(callers, func(caller int) {
		for i := 0; ; i++ {
			res, err := limiter.AllowAll(ctx, shared.For("all"), shared.For(fmt.Sprint(os.Getpid(), caller, i)))
			if err != nil {
				log.Fatal(err)
			}
			if !res.Allowed {
				return
			}
			fmt.Println("admitted")
		}
	})
}

func TestProcessesShareAQuotaThoughOneIsKilled(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var admitted, killed atomic.Int64
	var workers sync.WaitGroup
	for range 4 {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"="+server.URL()), os.Stderr
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		workers.Go(func() {
			for lines := bufio.NewScanner(out); lines.Scan(); {
				if admitted.Add(1) == quota/5 {
					assert.NoError(t, cmd.Process.Kill())
				}
			}
			if cmd.Wait() != nil {
				killed.Add(1)
			}
		})
	}
	workers.Wait()

	assert.EqualValues(t, 1, killed.Load())
	assert.LessOrEqual(t, admitted.Load(), int64(quota))
	assert.GreaterOrEqual(t, admitted.Load(), int64(quota-callers), "only the killed calls are lost")
	res, err := build(t, server.Pool(), "shared", sharedPolicy).Peek(ctx, "all")
	require.NoError(t, err)
	assert.Equal(t, []int{0, quota, quota}, []int{res.Rules[0].Remaining, res.Rules[1].Remaining, res.Rules[2].Remaining})
	keyspace, _ := redis.String(server.Do("INFO", "keyspace"), nil)
	assert.Contains(t, keyspace, fmt.Sprintf("keys=%d,expires=%[1]d,", 3*(quota+1)))
}
