package transport

import (
	"errors"
	"time"

	"github.com/gomodule/redigo/redis"
)

// A batch is the calls of one round trip, and room to work on them.
type batch[J Job] struct {
	calls   []*call[J]
	jobs    []J
	answers []Answer
	args    []any
}

func (c *Client[J]) newBatch() *batch[J] {
	if b, ok := c.batches.Get().(*batch[J]); ok {
		return b
	}
	return new(batch[J])
}

func (c *Client[J]) recycle(b *batch[J]) {
	*b = batch[J]{emptied(b.calls), emptied(b.jobs), emptied(b.answers), emptied(b.args)}
	c.batches.Put(b)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// send makes the round trip: one script call or, when sharded, a pipeline of
// one for each job. An error means that any of them may have run.
func (c *Client[J]) send(conn redis.Conn, deadline time.Time, b *batch[J]) ([]Answer, error) {
	load := false
	for _, call := range b.calls {
		b.jobs, b.answers = append(b.jobs, call.job), append(b.answers, Answer{})
		load = load || call.load
	}
	calls, jobs, answers := b.calls, b.jobs, b.answers

	if !c.Sharded() || len(calls) == 1 && !calls[0].asking {
		var command string
		command, b.args = c.command(b.args, jobs, load)
		reply, err := do(conn, deadline, command, b.args...)
		if err != nil && !isReply(err) {
			return nil, err
		}
		c.split(reply, err, jobs, answers)
		return answers, nil
	}

	sent := len(calls)
	for i, call := range calls {
		if call.asking {
			sent++
			if err := conn.Send("ASKING"); err != nil {
				return nil, err
			}
		}
		command, args := c.command(make([]any, 0, 6), jobs[i:i+1], call.load)
		if err := conn.Send(command, args...); err != nil {
			return nil, err
		}
	}
	replies, err := redis.Values(do(conn, deadline, ""))
	if err != nil {
		return nil, err
	}
	if len(replies) != sent {
		return nil, errors.New("the connection lost replies of a pipeline")
	}
	for i, call := range calls {
		if call.asking {
			replies = replies[1:]
		}
		c.split(replies[0], nil, jobs[i:i+1], answers[i:i+1])
		replies = replies[1:]
	}
	return answers, nil
}

// command appends the arguments of a script call to args.
func (c *Client[J]) command(args []any, jobs []J, load bool) (string, []any) {
	if load {
		return "EVAL", c.script.Encode(append(args, c.script.Source), jobs)
	}
	return "EVALSHA", c.script.Encode(append(args, c.script.Hash), jobs)
}

// split shares one script call's reply, or its error, among its jobs.
func (c *Client[J]) split(reply any, err error, jobs []J, answers []Answer) {
	cells, err := redis.Values(reply, err)
	if err == nil {
		err = c.script.Split(&Reply{Cells: cells}, jobs, answers)
	}
	if err != nil {
		for i := range answers {
			answers[i] = Answer{Err: err}
		}
	}
}
