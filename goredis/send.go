package goredis

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/driver"
)

// A onceCmd is a command that go-redis does not resend when its reply is lost.
// MaxRetries would not do: it is the importer's, and a ClusterClient ignores it.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

// A pipelinedCmd is a onceCmd that reports its last error. A Cluster pipeline
// tries a command again after a MOVED or a failed dial. If the reply is then
// lost, a plain command keeps its first error, which says that it did not run.
type pipelinedCmd struct {
	onceCmd
	err error
}

func (c *pipelinedCmd) Err() error { return c.err }

func (c *pipelinedCmd) SetErr(err error) {
	if err != nil || c.Val() != nil { // a pipeline that ends well sets nil in all its commands
		c.err = err
	}
}

// A sender sends through the importer's own client, so that its hooks run.
type sender struct {
	client redis.UniversalClient
	// go-redis has a second pool for pipelines. A sender that has needed it stays
	// with it, so that only one pool's idle connections must be checked.
	pipelines atomic.Bool
}

// Do implements [driver.Conn]. The deadline bounds the wait for a connection.
// go-redis bounds the reply by its own ReadTimeout, and follows an ASK itself.
func (s *sender) Do(deadline time.Time, commands []driver.Command) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	newCmd := func(i int) onceCmd { // a hook may keep the arguments
		return onceCmd{redis.NewCmd(ctx, slices.Clone(commands[i].Args)...)}
	}
	if len(commands) == 1 && !s.pipelines.Load() {
		cmd := newCmd(0)
		err := s.client.Process(ctx, cmd)
		commands[0].Reply, commands[0].Err = cmd.Val(), translate(err)
		return
	}

	s.pipelines.Store(true)
	pipe := s.client.Pipeline()
	cmds := make([]pipelinedCmd, len(commands))
	for i := range cmds {
		cmds[i].onceCmd = newCmd(i)
		_ = pipe.Process(ctx, &cmds[i]) // only appends
	}
	_, err := pipe.Exec(ctx)
	for i := range cmds {
		// A command that has its reply may also be given the error of a later one.
		commands[i].Reply = cmds[i].Val()
		if commands[i].Reply == nil {
			commands[i].Err = translate(cmp.Or(cmds[i].err, err))
		}
	}
}

// errFromClient marks an error that came from neither Redis nor the network, but
// from a hook, a credentials provider or go-redis itself. It is no outage.
var errFromClient = driver.Mark(errors.New("the client failed"), driver.ErrRejected)

// noHealthyDatabase is in the errors of a MultiDBClient whose servers are all down.
// Their variables are experimental, so naming them could break an importer's build.
const noHealthyDatabase = "multidb: no healthy database available"

// translate marks a command's error with what it means to package driver.
func translate(err error) error {
	if err == nil {
		return nil
	}
	var op *net.OpError
	switch {
	case errors.As(err, new(redis.Error)):
		return markReply(err)
	case errors.Is(err, redis.ErrPoolTimeout), errors.Is(err, redis.ErrPoolExhausted):
		return driver.Mark(err, driver.ErrPoolFull)
	case errors.Is(err, redis.ErrClosed):
		return driver.MarkNotRun(driver.Mark(err, driver.ErrClosed))
	case errors.Is(err, redis.ErrClusterTopologyUnhealthy), errors.As(err, &op) && op.Op == "dial":
		return driver.MarkNotRun(err)
	case errors.As(err, new(net.Error)), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.ErrClosedPipe):
		return err
	case strings.Contains(err.Error(), noHealthyDatabase): // it can follow a write, so it counts as a broken connection
		return err
	}
	return driver.Mark(err, errFromClient)
}

// markReply marks the error reply in err, if it has one.
func markReply(err error) error {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return driver.Mark(err, driver.ReplyError(reply.Error()))
	}
	return err
}
