package goredis_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/goredis"
	"github.com/limiter/limiter/internal/storetest"
)

func TestTheStoreSuite(t *testing.T) {
	for name, open := range map[string]func(*redis.Options) redis.UniversalClient{
		"single": func(o *redis.Options) redis.UniversalClient { return redis.NewClient(o) },
		"cluster": func(o *redis.Options) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{o.Addr}, Password: o.Password})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, func(t *testing.T, start time.Time) (limiter.Pool, func(time.Duration)) {
				server, err := embedded.StartAt(start)
				require.NoError(t, err)
				opts, err := redis.ParseURL(server.URL())
				require.NoError(t, err)
				client := open(opts)
				t.Cleanup(func() {
					assert.NoError(t, client.Close())
					assert.NoError(t, server.Close())
				})
				return goredis.NewPool(client), server.Advance
			})
		})
	}
}
