package integration

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/gomodule/redigo/redis"
	ulule "github.com/ulule/limiter/v3"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// move charges the part of the old count that has not been moved yet. Any process may call it at any time.
func move(ctx context.Context, pool limiter.Pool, tenant string, oldCount int) error {
	if oldCount == 0 {
		return nil
	}
	mover, err := limiter.New(pool, "quota", limiter.Policy{ // the name and options of your limiter
		limiter.Window(oldCount, 90*24*time.Hour),    // counts what has been moved, and refuses any more
		limiter.Monthly(1_000_000_000_000, time.UTC), // the kind and span of your quota
	})
	if err != nil {
		return err
	}
	usage, err := mover.Usage(ctx, tenant)
	if err != nil || usage[0].Remaining == 0 {
		return err
	}
	_, err = mover.AllowN(ctx, tenant, usage[0].Remaining) // refused if another process has just moved some
	return err
}

func countOfINCR(conn redis.Conn, key string, limit int) (int, error) {
	count, err := redis.Int(conn.Do("GET", key))
	if errors.Is(err, redis.ErrNil) {
		return 0, nil
	}
	return min(count, limit), err // the rest were refusals
}

func countOfUlule(ctx context.Context, old *ulule.Limiter, tenant string) (int, error) {
	state, err := old.Peek(ctx, tenant)
	return int(state.Limit - state.Remaining), err
}

func countOfRedisRate(ctx context.Context, old *redis_rate.Limiter, tenant string, limit redis_rate.Limit) (int, error) {
	res, err := old.AllowN(ctx, tenant, limit, 0)
	if err != nil {
		return 0, err
	}
	return limit.Burst - res.Remaining, nil
}

// A quota counts for some time before it refuses anyone.
func Example_tryingAQuota() {
	ctx := context.Background()
	quota, err := limiter.New(memory.NewPool(), "quota", limiter.Policy{limiter.Window(2, time.Hour)})
	if err != nil {
		log.Fatal(err)
	}
	enforcing := false

	admit := func(ctx context.Context, tenant string) (bool, error) {
		if enforcing {
			res, err := quota.Allow(ctx, tenant)
			return res.Allowed, err
		}
		if err := quota.Charge(ctx, tenant, 1); err != nil {
			log.Println(err) // a trial refuses nobody
		}
		return true, nil
	}

	for range 3 {
		fmt.Println(admit(ctx, "acme"))
	}
	usage, err := quota.Usage(ctx, "acme")
	fmt.Println(usage[0].Used, "of", usage[0].Limit, err)
	enforcing = true
	fmt.Println(admit(ctx, "acme"))
	// Output:
	// true <nil>
	// true <nil>
	// true <nil>
	// 3 of 2 <nil>
	// false <nil>
}
