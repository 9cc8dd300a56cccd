package integration

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	v9 "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/goredis"
	"github.com/limiter/limiter/integration/internal/harness"
	"github.com/limiter/limiter/internal/redistest"
)

const (
	gatewayEnv = "LIMITER_TEST_GATEWAY" // holds Redis's address, in a process that serves calls

	callsEach   = 50
	tenants     = 5
	reservation = 40_000
)

var tokensRule = limiter.Window(1e9, 24*time.Hour)

func tenantOf(call int) string { return fmt.Sprint("tenant-", call%tenants) }
func finishes(call int) bool   { return call%2 == 0 }

// tokensOf is what a call uses. Some use more than they reserved.
func tokensOf(call int) int { return 50 + 1000*call }

// serveCalls starts calls, and finishes half of them once it has found Redis gone.
// It prints a line after each step, and ends with its input.
func serveCalls(addr, clientName, lease string) {
	var pool limiter.Pool = goredis.NewPool(v9.NewClient(&v9.Options{Addr: addr}))
	if clientName == "redigo" {
		pool, _ = limiter.NewPool("redis://" + addr)
	}
	leaseTime, _ := time.ParseDuration(lease)
	api, err := limiter.New(pool, "api", limiter.Policy{tokensRule, limiter.Concurrent(100, leaseTime)})
	if err != nil {
		log.Fatal(err)
	}

	redisIsGone := make(chan struct{})
	var finishing sync.WaitGroup
	for call := range callsEach {
		res, err := api.AllowN(ctx, tenantOf(call), reservation)
		if !res.Allowed {
			log.Fatal(err)
		}
		release := res.Hold(ctx)
		if finishes(call) {
			finishing.Go(func() {
				<-redisIsGone
				release()
				_ = res.Settle(ctx, api.For(tenantOf(call)).Cost(tokensOf(call))) // fails, and is repeated
			})
		}
	}
	fmt.Println("running")
	for serving(api, "anyone")() {
		time.Sleep(50 * time.Millisecond)
	}
	close(redisIsGone)
	finishing.Wait()
	if err := limiter.Flush(ctx, pool); err != nil {
		log.Fatal(err)
	}
	fmt.Println("settled")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startGateway(t *testing.T, addr string, c client, lease string) *bufio.Scanner {
	cmd := exec.Command(os.Args[0], c.name, lease)
	cmd.Env = append(os.Environ(), gatewayEnv+"="+addr)
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	harness.Start(t, cmd)
	watchdog := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { watchdog.Stop() })
	return bufio.NewScanner(out)
}

func TestBillsAndSlotsAreExactAfterRedisWasShutDown(t *testing.T) {
	t.Parallel()
	for _, lease := range []string{"2s", "1h"} { // shorter and longer than the outage
		t.Run(lease, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			gateways := []*bufio.Scanner{startGateway(t, server.Addr, clients[0], lease), startGateway(t, server.Addr, clients[1], lease)}
			allSay := func(line string) {
				for _, gateway := range gateways {
					require.True(t, gateway.Scan(), "a process ended before it was %s", line)
					require.Equal(t, line, gateway.Text())
				}
			}
			allSay("running")
			_, _ = server.Try("SHUTDOWN", "SAVE") // it hangs up, with no reply
			time.Sleep(3 * time.Second)
			server.Restart()
			allSay("settled")

			wantTokens, wantSlots := map[string]int{}, map[string]int{}
			for call := range callsEach {
				if finishes(call) {
					wantTokens[tenantOf(call)] += len(gateways) * tokensOf(call)
				} else {
					wantTokens[tenantOf(call)] += len(gateways) * reservation
					wantSlots[tenantOf(call)] += len(gateways)
				}
			}
			tokens := build(t, server.Pool(), "api", limiter.Policy{tokensRule})
			slots := build(t, server.Pool(), "api", limiter.Policy{limiter.Concurrent(100, time.Hour)})
			for tenant, want := range wantTokens {
				assert.Equal(t, want, used(t, tokens, tenant), tenant)
				eventually(t, "exactly the running calls hold slots", func() bool { return used(t, slots, tenant) == wantSlots[tenant] })
			}
		})
	}
}
