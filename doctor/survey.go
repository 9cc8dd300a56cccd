package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/driver"
)

const (
	// fewSubjects is how many random subjects are tried on what should be one
	// server. That is enough to find a second shard behind an unmarked proxy.
	fewSubjects = 32
	// manySubjects is how many are tried on shards. They miss one of 20 equal
	// shards less than once in 20,000 checks.
	manySubjects = 256
	// routedSubjects is how many are looked up in a router, without I/O. That is
	// enough to find a Cluster node that has only a few slots.
	routedSubjects = 50_000
)

// findings are what a survey learns of servers that are fit for a trial.
type findings struct {
	subjects []string // one on each node that the driver knows
	eviction error
}

// survey probes every shard. Its error is explained.
func (p *prober) survey(ctx context.Context) (found findings, err error) {
	subjects := make([]string, manySubjects)
	for i := range subjects {
		subjects[i] = rand.Text() // wholly random, since twemproxy's hash keeps similar keys together
	}
	// One probe goes first, so that a wrong password is tried only once.
	if _, err := p.inspect(ctx, "server", subjects[:1]); err != nil {
		return found, err
	}
	if !p.sharded() {
		subjects = subjects[:fewSubjects]
	}
	if found.eviction, err = p.inspect(ctx, "server", subjects); err != nil {
		return found, err
	}
	if p.driver.Router == nil {
		found.subjects = subjects[:1]
		return found, p.checkProxy(ctx, subjects)
	}

	// By now the router knows the layout.
	nodes := map[string]bool{}
	for i := range routedSubjects {
		subject := subjects[0] + strconv.Itoa(i)
		if node := p.node(subject); !nodes[node] {
			nodes[node] = true
			found.subjects = append(found.subjects, subject)
		}
	}
	mode := "server" // a go-redis Ring has a router too, but needs no Cluster commands
	if _, err := p.send(ctx, 0, p.findAll(subjects)); errors.Is(err, batch.ErrCrossSlot) {
		mode = "cluster"
	}
	found.eviction, err = p.inspect(ctx, mode, found.subjects)
	return found, err
}

// inspect tries each command on the subjects' servers, and reads their eviction policies.
func (p *prober) inspect(ctx context.Context, mode string, subjects []string) (eviction, err error) {
	replies, err := p.sendEach(ctx, subjects, func(subject string) probe { return probe{mode, []string{p.key(subject)}} })
	if err != nil {
		return nil, err
	}
	for i, reply := range replies {
		if err := p.checkCommands(ctx, subjects[i], reply[2:]); err != nil {
			return nil, err
		}
		maxMemory, policy := reply[0], reply[1]
		hasMaxMemory := maxMemory != "" && maxMemory != "0"
		evicts := policy != "" && policy != "noeviction"
		if hasMaxMemory && evicts {
			eviction = p.at(subjects[i], fmt.Errorf("%w: its maxmemory-policy is %s. Set that to noeviction, or give the limits a Redis of their own", ErrEviction, policy))
		}
	}
	return eviction, nil
}

// checkCommands reads the name and the error of each command that failed in a probe.
func (p *prober) checkCommands(ctx context.Context, subject string, failures []string) error {
	var denied []string
	failed := map[string]error{}
	for failure := range slices.Chunk(failures, 2) {
		command, text := failure[0], failure[1]
		failed[command] = driver.ReplyError(text)
		if commandDenied.MatchString(text) {
			denied = append(denied, command)
		}
	}
	switch {
	case denied != nil:
		return p.at(subject, errors.New(grant(denied...)))
	case failed["set"] != nil:
		return p.explain(ctx, subject, p.driver.Explain(failed["set"]))
	case failed["time"] != nil:
		return p.at(subject, fmt.Errorf("the server cannot run the script, because it refuses TIME in scripts. "+
			"Limits need its clock, so allow that command, or use another server. The cause: %w", failed["time"]))
	}
	return nil // most other commands are meant to fail
}

// findAll returns a probe that looks for every subject's key on the first subject's server.
func (p *prober) findAll(subjects []string) probe {
	all := probe{mode: "find"}
	for _, subject := range subjects {
		all.keys = append(all.keys, p.key(subject))
	}
	return all
}

// checkProxy looks for a proxy that passes for a server, and sends a script to the shard of its
// first key. The script then does not find keys that inspect wrote to other shards.
func (p *prober) checkProxy(ctx context.Context, subjects []string) error {
	switch {
	case p.client.BehindProxy():
		return nil
	case p.driver.Sharded:
		return p.checkHashTags(ctx, subjects)
	}
	found, err := p.send(ctx, 0, p.findAll(subjects))
	switch {
	case errors.Is(err, batch.ErrCrossSlot): // limiters see this error too, and adapt
		return nil
	case err != nil:
		return p.explain(ctx, subjects[0], fmt.Errorf("a script with keys of several subjects failed, so a sharding proxy needs limiter.Sharded: %w", err))
	case p.misplaced(ctx, subjects, found):
		return errUnmarkedProxy
	}
	return nil
}

var errUnmarkedProxy = errors.New("calls would be counted on the wrong shard, because the pool leads to a sharding proxy: wrap it in limiter.Sharded")

// checkHashTags is checkProxy for a client that keeps each script call to one hash tag anyway.
func (p *prober) checkHashTags(ctx context.Context, subjects []string) error {
	replies, err := p.sendEach(ctx, subjects, func(subject string) probe {
		return probe{"find", []string{p.key(subject) + subject, p.key(subject)}} // two keys with one hash tag
	})
	if err != nil {
		return err
	}
	found := make([]string, len(subjects))
	for i, reply := range replies {
		found[i] = reply[1]
	}
	if p.misplaced(ctx, subjects, found) {
		return errUnmarkedProxy
	}
	return nil
}

// misplaced reports whether a key that was not found exists on its own shard.
// A key that is not there either was evicted, and says nothing about a proxy.
func (p *prober) misplaced(ctx context.Context, subjects, found []string) bool {
	i := slices.Index(found, "no")
	if i < 0 {
		return false
	}
	again, err := p.send(ctx, 0, p.findAll(subjects[i:i+1]))
	return err != nil || again[0] == "yes"
}
