package goredis

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/driver"
)

// recoverInLogin makes the functions that set up a new connection return an error
// in place of a panic. go-redis closes the connection after an error. After a panic
// there, its pool has lost a place for good.
func recoverInLogin(o *redis.Options) {
	if credentials := credentialsOf(o); credentials != nil {
		o.CredentialsProviderContext = func(ctx context.Context) (user, password string, err error) {
			defer driver.Recover(&err)
			return credentials(ctx)
		}
	}
	if onConnect := o.OnConnect; onConnect != nil {
		o.OnConnect = func(ctx context.Context, conn *redis.Conn) (err error) {
			defer driver.Recover(&err)
			return onConnect(ctx, conn)
		}
	}
}

// credentialsOf returns the provider that go-redis would ask, or nil.
func credentialsOf(o *redis.Options) func(context.Context) (user, password string, err error) {
	if o.CredentialsProviderContext != nil || o.CredentialsProvider == nil {
		return o.CredentialsProviderContext
	}
	return func(context.Context) (user, password string, err error) {
		user, password = o.CredentialsProvider()
		return user, password, nil
	}
}
