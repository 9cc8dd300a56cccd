// Command sms limits text messages by two common policies: 3 a minute, and
// 10 a day with 1 a minute. It sends only to mobile numbers in China.
//
//	go run ./examples/sms                # a short demonstration
//	go run ./examples/sms 13512345678    # one attempt for each number
//
// It uses the Redis at $REDIS_URL, or else an embedded one.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"time"
	_ "time/tzdata" // so that the zone loads on a host with no zone files

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/phone"
)

func main() {
	if err := run(context.Background(), os.Stdout, os.Getenv("REDIS_URL"), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, redisURL string, numbers []string) error {
	pool, stop, err := embedded.Connect(redisURL)
	if err != nil {
		return err
	}
	defer stop()
	shanghai, err := time.LoadLocation("Asia/Shanghai")
	if err != nil {
		return err
	}
	daily, err := limiter.New(pool, "sms", limiter.Policy{limiter.Daily(10, shanghai), limiter.Cooldown(time.Minute)})
	if err != nil {
		return err
	}
	if len(numbers) > 0 {
		return send(ctx, out, daily, "today", numbers...)
	}

	simple, err := limiter.New(pool, "sms-simple", limiter.Policy{limiter.Window(3, time.Minute)})
	if err != nil {
		return err
	}
	// A new number each time, so that every run on a real Redis prints the same answers.
	number := fmt.Sprintf("135%08d", rand.IntN(1e8))
	fmt.Fprintln(out, "3 a minute:")
	if err := send(ctx, out, simple, "this minute", number, number, number, number); err != nil {
		return err
	}
	fmt.Fprintln(out, "\n10 a day in Asia/Shanghai and 1 a minute, with the number written three ways:")
	return send(ctx, out, daily, "today", number, "+86 "+number, "0086-"+number)
}

// send makes one attempt for each number. It prints what is left of the policy's first rule.
func send(ctx context.Context, out io.Writer, sms *limiter.Limiter, period string, numbers ...string) error {
	var unusable []error
	for i, typed := range numbers {
		// The first "CN" reads numbers with no country code. The rest lists the countries to send to.
		to, err := phone.Normalize(typed, "CN", "CN")
		if err != nil {
			unusable = append(unusable, fmt.Errorf("argument %d: %w", i+1, err))
			continue
		}
		res, err := sms.Allow(ctx, to)
		if err != nil {
			return err // with an error, do not send
		}
		left := res.Rules[0].Remaining
		if !res.Allowed {
			wait := (res.RetryAfter + time.Second - 1).Truncate(time.Second)
			fmt.Fprintf(out, "%s  refused by %s, %d left %s, retry in %v\n", to, res.Rule, left, period, wait)
			continue
		}
		// Call your provider here. docs/sms.md shows what to do if it rejects the message.
		fmt.Fprintf(out, "%s  sent, %d left %s\n", to, left, period)
	}
	return errors.Join(unusable...)
}
