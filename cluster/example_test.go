package cluster_test

import (
	"log"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/cluster"
)

func ExampleNewPool() {
	pool, err := cluster.NewPool([]string{"redis://:secret@node1.example:6379", "redis://node2.example:6379"})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if _, err := limiter.New(pool, "api", limiter.Policy{limiter.Window(100, time.Minute)}); err != nil {
		log.Print(err)
	}
}
