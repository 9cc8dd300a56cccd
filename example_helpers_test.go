package limiter_test

import (
	"context"
	"crypto/rand"
	"log"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// must keeps the examples short. Real code handles its errors.
func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// thursday is noon, UTC, on 15 January 2026. That is 20:00 in shanghai.
var (
	thursday = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)
	shanghai = must(time.LoadLocation("Asia/Shanghai"))
)

// stoppedPool returns a store whose clock stands still, so that waits print exactly.
// The recipes get their pool here, so that a test can give them all the same one.
var stoppedPool = func() limiter.Pool { return poolAt(thursday) }

func poolAt(t time.Time) limiter.Pool {
	return memory.NewPool(memory.WithClock(func() time.Time { return t }))
}

// flushAtShutdown is called after the last request, and before the pool is closed.
func flushAtShutdown(pool limiter.Pool) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := limiter.Flush(ctx, pool); err != nil {
		log.Println("some updates did not reach Redis:", err)
	}
}

// randomSecret stands in for your secret store. Every instance needs the same secret.
func randomSecret() []byte { return []byte(rand.Text() + rand.Text()) }

// mistyped returns another code of the same length.
func mistyped(digits string) string { return string(digits[0]^1) + digits[1:] }

// An inbox stands in for an SMS provider. It has the messages that were sent.
type inbox []string

func (in *inbox) code(i int) string {
	text := (*in)[i]
	return text[len(text)-6:]
}

func (in *inbox) lastCode() string { return in.code(len(*in) - 1) }

func newSMSServiceWithInbox(pool limiter.Pool) (*smsService, *inbox) {
	in := new(inbox)
	return must(newSMSService(pool, randomSecret(), shanghai, func(_ context.Context, _, text string) error {
		*in = append(*in, text)
		return nil
	})), in
}
