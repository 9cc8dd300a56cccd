package transport

import (
	"errors"
	"time"

	"github.com/gomodule/redigo/redis"
)

// send makes one round trip for calls: one script call or, when sharded, a
// pipeline of one each. An error means that any of them may have run.
func (c *Client[J]) send(conn redis.Conn, deadline time.Time, calls []*call[J]) ([]Answer, error) {
	jobs := make([]J, len(calls))
	load := false
	for i, call := range calls {
		jobs[i] = call.job
		load = load || call.load
	}
	answers := make([]Answer, len(calls))

	if !c.Sharded() || len(calls) == 1 && !calls[0].asking {
		command, args := c.command(jobs, load)
		reply, err := do(conn, deadline, command, args...)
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
		command, args := c.command(jobs[i:i+1], call.load)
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

func (c *Client[J]) command(jobs []J, load bool) (string, []any) {
	args := make([]any, 1, 3+2*len(jobs))
	if load {
		args[0] = c.script.Source
		return "EVAL", c.script.Encode(args, jobs)
	}
	args[0] = c.script.Hash
	return "EVALSHA", c.script.Encode(args, jobs)
}

// split shares one script call's reply, or its error, among its jobs.
func (c *Client[J]) split(reply any, err error, jobs []J, answers []Answer) {
	cells, err := redis.Values(reply, err)
	if err == nil {
		err = c.script.Split(cells, jobs, answers)
	}
	if err != nil {
		for i := range answers {
			answers[i] = Answer{Err: err}
		}
	}
}
