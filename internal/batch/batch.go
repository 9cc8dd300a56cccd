package batch

import (
	"errors"
	"slices"
	"time"

	"github.com/limiter/limiter/internal/driver"
)

// A batch is the script calls of one round trip. Its buffers are reused.
type batch[J any] struct {
	commands []driver.Command
	groups   []group[J]     // one for each command
	byTag    map[uint64]int // indexes of groups
	lost     []*pending[J]  // the calls whose connection failed
}

// A group is the calls that share one script call.
type group[J any] struct {
	calls      []*pending[J]
	jobs       []J
	answers    []Answer
	faults     []driver.Fault
	withSource bool
}

// encode makes one command for all the calls or, when sharded, one for each tag.
func (b *batch[J]) encode(c *Client[J], calls []*pending[J]) {
	sharded := c.Sharded()
	for _, p := range calls {
		var tag uint64
		how := p.sending
		if sharded {
			tag = p.Tag
			// While a hash slot migrates, a script cannot touch a key that an earlier job has deleted.
			how.alone = how.alone || p.Update
		}
		g := b.groupFor(tag, how)
		g.calls = append(g.calls, p)
		g.jobs = append(g.jobs, p.Job)
		g.answers = append(g.answers, Answer{})
		g.faults = append(g.faults, driver.Other)
		g.withSource = g.withSource || p.withSource
	}
	clear(b.byTag)

	encode := c.encoder()
	for i := range b.groups {
		g, command := &b.groups[i], &b.commands[i]
		if g.withSource {
			command.Args = append(command.Args, "EVAL", c.source)
		} else {
			command.Args = append(command.Args, "EVALSHA", c.hash)
		}
		command.Args = encode(command.Args, g.jobs)
	}
}

// groupFor returns the group that a call joins, which may be a new one.
func (b *batch[J]) groupFor(tag uint64, how sending) *group[J] {
	if !how.asking && !how.alone {
		if i, ok := b.byTag[tag]; ok {
			return &b.groups[i]
		}
		b.byTag[tag] = len(b.groups)
	}
	b.groups, b.commands = extend(b.groups), extend(b.commands)
	b.commands[len(b.commands)-1].Asking = how.asking
	return &b.groups[len(b.groups)-1]
}

// An outcome is what the replies to a batch say about the server.
type outcome struct {
	served    bool // a server that is serving answered
	ran       bool // a script did
	noScript  bool
	discard   bool // the connection is no use any more
	rejection error
	lost      error // the failure of a connection, which needs a probe to explain it
}

var errNoArray = errors.New("the script's reply is not an array")

// decode finds the answer of each call, or adds the call to b.lost.
func (b *batch[J]) decode(c *Client[J], received time.Time) (out outcome) {
	replies := make([]Reply, len(b.groups))
	for i := range b.groups {
		g, command := &b.groups[i], &b.commands[i]
		switch {
		case command.Err == nil:
			out.ran = true
			replies[i].Received = received
			g.split(c, command.Reply, &replies[i])
		case out.sharesLoss(command.Err):
			out.lost = command.Err
			b.lost = append(b.lost, g.calls...)
			g.calls = emptied(g.calls)
			command.Args = nil // the connection may still read them
			continue
		default:
			g.fail(c.failure(command.Err))
		}
		for k := range g.answers {
			out.note(result{g.answers[k], g.faults[k]})
		}
	}
	return out
}

// sharesLoss reports whether err is the failure of a connection, and like any
// earlier one. Only calls that failed alike can share the answer that the probe gives.
func (out *outcome) sharesLoss(err error) bool {
	fault := driver.FaultOf(err)
	connectionFailed := fault == driver.Broken || fault == driver.TimedOut || driver.HungUp(err)
	return connectionFailed && (out.lost == nil || driver.FaultOf(out.lost) == fault)
}

// split gives each job its place in the script's reply, or its error.
func (g *group[J]) split(c *Client[J], raw any, reply *Reply) {
	cells, isArray := raw.([]any)
	if !isArray {
		g.fail(result{Answer: Answer{Err: errNoArray}})
		return
	}
	reply.Cells = cells
	if err := c.script.Split(reply, g.jobs, g.answers); err != nil {
		g.fail(result{Answer: Answer{Err: err}})
	}
	for k := range g.answers {
		if err := g.answers[k].Err; err != nil && isReply(err) {
			res := c.failure(err)
			g.answers[k], g.faults[k] = res.Answer, res.fault
		}
	}
}

func (out *outcome) note(res result) {
	switch res.fault {
	case driver.NoScript:
		out.served, out.noScript = true, true
	case driver.Rejected:
		out.rejection = res.Err
	case driver.Demoted:
		out.discard = true
	case driver.Broken, driver.TimedOut, driver.PoolFull, driver.DialTimedOut, driver.NotServing:
	default:
		out.served = true
	}
}

func (g *group[J]) fail(res result) {
	for i := range g.answers {
		g.answers[i], g.faults[i] = res.Answer, res.fault
	}
}

// deliver answers the calls that were not lost, and empties the batch.
func (b *batch[J]) deliver() {
	for i := range b.groups {
		g := &b.groups[i]
		for k, p := range g.calls {
			answer := g.answers[k]
			awaited := p.finishAndRelease(result{answer, g.faults[k]})
			if !awaited {
				p.late <- answer
			}
		}
		*g = group[J]{calls: emptied(g.calls), jobs: emptied(g.jobs), answers: emptied(g.answers), faults: g.faults[:0]}
		b.commands[i] = driver.Command{Args: emptied(b.commands[i].Args)}
	}
	b.groups, b.commands = b.groups[:0], b.commands[:0]
	for _, p := range b.lost {
		close(p.late)
	}
	b.lost = nil
}

// extend adds an element to s, and keeps the buffers that it had when last used.
func extend[T any](s []T) []T { return slices.Grow(s, 1)[:len(s)+1] }

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
