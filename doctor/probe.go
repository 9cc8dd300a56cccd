package doctor

import (
	"context"
	_ "embed" // for the Lua
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/driver"
	"github.com/limiter/limiter/internal/driver/redigo"
)

const (
	// scratchTTL is how long the keys of a check last.
	scratchTTL = time.Minute
	// dialTime is added to the timeout of a probe, which may have to connect first.
	dialTime = 500 * time.Millisecond
	// probesAtOnce keeps a round trip short, even on miniredis.
	probesAtOnce = 32
)

// A probe is one call of probe.lua.
type probe struct {
	mode string // "server", "cluster" or "find"
	keys []string
}

// expects reports whether the probe's reply can have that many cells.
func (p probe) expects(cells int) bool {
	if p.mode == "find" {
		return cells == len(p.keys)
	}
	return cells > 0 && cells%2 == 0
}

//go:embed probe.lua
var probeLua string

var errBadReply = errors.New("the reply to a script is not what the script returns")

var script = &batch.Script[probe]{
	Source: probeLua,
	// No script has this hash, so each probe is an EVALSHA and then an EVAL. With
	// the true hash, a missing +eval would go unnoticed while the script is cached.
	Hash:           batch.NoSuchScript,
	Key:            func(p probe) string { return p.keys[0] },
	Encode:         encode,
	EncodeForProxy: encode, // a probe's own first key is meant to choose its shard
	Split: func(reply *batch.Reply, probes []probe, answers []batch.Answer) error {
		if !probes[0].expects(len(reply.Cells)) {
			return errBadReply
		}
		answers[0].Reply = reply
		return nil
	},
}

func encode(args []any, probes []probe) []any {
	args = append(args, len(probes[0].keys))
	for _, key := range probes[0].keys {
		args = append(args, key)
	}
	return append(args, probes[0].mode, scratchTTL.Milliseconds())
}

// A prober sends probes through a pool's driver, on a queue of its own.
type prober struct {
	driver  driver.Driver
	client  *batch.Client[probe]
	prefix  string
	timeout time.Duration
}

func newProber(pool limiter.Pool, prefix string, timeout time.Duration) *prober {
	d := redigo.DriverOf(pool)
	separate := d
	separate.Sharded = true // with a Tag for each probe, no two share a script call
	return &prober{driver: d, client: batch.New(separate, script), prefix: prefix, timeout: timeout}
}

// sharded reports whether limiters keep each script call to one hash tag. That is known after the first probe.
func (p *prober) sharded() bool { return p.driver.Sharded || p.client.BehindProxy() }

// key returns the key that a probe writes for the subject. It has the hash tag of the subject's counters.
func (p *prober) key(subject string) string {
	return p.prefix + ":{" + name + ":" + subject + "}:probe"
}

// node names the subject's server, or is empty if the driver has only one.
func (p *prober) node(subject string) string {
	if p.driver.Router == nil {
		return ""
	}
	return p.driver.Router.Owner(p.key(subject))
}

func (p *prober) send(ctx context.Context, tag int, job probe) ([]string, error) {
	now := time.Now()
	timeout := p.timeout + dialTime
	answer := p.client.Do(ctx, &batch.Call[probe]{Job: job, Weight: 1, Tag: uint64(tag), Timeout: timeout, Start: now, Deadline: now.Add(timeout)})
	if answer.Err != nil {
		return nil, answer.Err
	}
	cells := make([]string, len(answer.Reply.Cells))
	for i, cell := range answer.Reply.Cells {
		cells[i] = fmt.Sprintf("%s", cell) // a string or bytes, by the driver
	}
	return cells, nil
}

// sendEach sends a probe for each subject. Its error is explained.
func (p *prober) sendEach(ctx context.Context, subjects []string, job func(subject string) probe) ([][]string, error) {
	replies, errs := make([][]string, len(subjects)), make([]error, len(subjects))
	for first := 0; first < len(subjects); first += probesAtOnce {
		var sending sync.WaitGroup
		for i := first; i < min(first+probesAtOnce, len(subjects)); i++ {
			sending.Go(func() { replies[i], errs[i] = p.send(ctx, i, job(subjects[i])) })
		}
		sending.Wait()
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
			return nil, p.explain(ctx, subjects[i], errs[i])
		}
	}
	return replies, nil
}
