package goredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/driver"
)

// probeAfter is how long a dial runs before a probe starts beside it.
const probeAfter = 20 * time.Millisecond

// connectOrProbe runs connect, and returns without it if a probe fails first.
// go-redis repeats a failed dial for 400 ms, and may ignore its context meanwhile,
// so a bad certificate would look like silence.
func connectOrProbe(ctx context.Context, connect, probe func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(probeAfter, func() {
		if err := probe(ctx); err != nil {
			cancel(err)
		}
	})
	connected := make(chan error, 1)
	go func() { connected <- driver.Catch(func() error { return connect(ctx) }) }()
	var err error
	select {
	case err = <-connected:
		timer.Stop()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if errors.Is(err, errFromClient) || driver.FaultOf(err) == driver.Broken {
		// It may come from the importer's Dialer, or hide a TLS alert. A probe can tell.
		err = cmp.Or(probe(ctx), err)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// probe checks a server on a connection outside the client's pools.
func probe(ctx context.Context, o *redis.Options) (err error) {
	defer driver.Recover(&err) // it runs on goroutines of its own too
	if err := driver.CheckEndpoint(o.Addr); err != nil {
		return err
	}
	dialed, err := o.Dialer(ctx, o.Network, o.Addr)
	if err != nil {
		return markDialError(err)
	}
	conn := &probeConn{Conn: dialed}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = driver.Catch(conn.Close) })()

	client := redis.NewClient(&redis.Options{
		Addr: o.Addr, Dialer: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, DB: o.DB, OnConnect: o.OnConnect,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,

		Protocol: 2, DisableIdentity: true, PoolSize: 1, PipelinePoolSize: -1, ReadTimeout: -1,
	})
	defer func() { _ = client.Close() }()
	err = checkServer(ctx, o.Addr, func(cmd redis.Cmder) error { return client.Process(ctx, cmd) })
	if err != nil {
		return fmt.Errorf("connecting to %s: %w", o.Addr, cmp.Or(conn.denial, ctx.Err(), conn.readErr, err))
	}
	return nil
}

// sentinelsFailed is in the error of a failover client that got no address. go-redis has no variable for it.
const sentinelsFailed = "all sentinels specified in configuration are unreachable"

// markDialError marks the error of a Dialer. That of a failover client asks Sentinels, which may refuse it.
func markDialError(err error) error {
	switch {
	case errors.Is(err, redis.Nil):
		return driver.Mark(driver.ErrUnknownMaster, driver.ErrRejected)
	case strings.Contains(err.Error(), sentinelsFailed):
		return driver.Mark(markReply(err), driver.ErrAskingSentinels)
	}
	return markReply(err)
}

// A probeConn keeps the reasons for a rejection that go-redis drops. It logs a TLS alert, and
// takes the DENIED of protected mode for an answer to HELLO. It then reports only a closed connection.
type probeConn struct {
	net.Conn
	readErr error // the first
	denial  error
}

func (c *probeConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if line, _, _ := strings.Cut(string(p[:n]), "\r\n"); strings.HasPrefix(line, "-DENIED ") {
		c.denial = driver.ReplyError(line[1:])
	}
	if c.readErr == nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.readErr = err
	}
	return n, err
}

// failoverAddr is what go-redis gives a failover client as its address.
const failoverAddr = "FailoverClient"

// checkServer sends PING through process. A failover client believes any
// Sentinel, so its server gets HELLO instead, and must not be a replica.
func checkServer(ctx context.Context, addr string, process func(redis.Cmder) error) error {
	if err := driver.CheckEndpoint(addr); err != nil {
		return err
	}
	if addr != failoverAddr {
		return driver.PingError(translate(process(onceCmd{redis.NewCmd(ctx, "ping")})))
	}
	hello := onceCmd{redis.NewCmd(ctx, "hello")}
	err := process(hello)
	resp2, _ := hello.Val().([]any)
	resp3, _ := hello.Val().(map[any]any)
	if isReplicaRole(resp3["role"]) || slices.ContainsFunc(resp2, isReplicaRole) {
		return driver.ErrReplica
	}
	return driver.PingError(translate(err))
}

func isReplicaRole(field any) bool {
	text, _ := field.(string)
	return driver.IsReplicaRole(text)
}
