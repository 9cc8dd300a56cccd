package sentinel_test

import (
	"log"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/sentinel"
)

func ExampleNewPool() {
	pool, err := sentinel.NewPool("redis://:secret@mymaster/0", []string{"redis://one.example:26379", "redis://two.example:26379"})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if _, err := limiter.New(pool, "api", limiter.Policy{limiter.Window(100, time.Minute)}); err != nil {
		log.Print(err)
	}
}
