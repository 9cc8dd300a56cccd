package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/policytext"
)

// config is the content of plans.yaml. The policies stay nodes, which know their lines.
type config struct {
	Replicas      int
	Timeout       time.Duration
	ShardByTenant bool `yaml:"shard_by_tenant"`
	Global        yaml.Node
	Plans         map[string]struct{ Requests, Tokens, Calls yaml.Node }
	Tenants       map[string]struct{ Plan, Key string }
}

type gateway struct {
	byName  map[string]*tenant
	byKey   map[[sha256.Size]byte]*tenant // hashed, so that the time of a look-up reveals no key
	pool    limiter.Pool
	running sync.WaitGroup // the calls that have not returned from Settle
}

type tenant struct {
	name string
	plan
}

// A plan has a limiter for each thing that is counted. All plans use the same
// limiter names, so a tenant who changes plan keeps its block, and what it has
// used under rules of the same kind and span.
type plan struct{ requests, tokens, calls, global *limiter.Limiter }

func newGateway(plansYAML []byte, pool limiter.Pool, observer limiter.Option) (*gateway, error) {
	var c config
	decoder := yaml.NewDecoder(bytes.NewReader(plansYAML))
	decoder.KnownFields(true)
	if err := decoder.Decode(&c); errors.Is(err, io.EOF) {
		return nil, errors.New("reading the plans: the file is empty; it needs replicas, timeout, global, plans and tenants")
	} else if err != nil {
		return nil, fmt.Errorf("reading the plans: %w", err)
	}
	if err := c.checkSettings(); err != nil {
		return nil, fmt.Errorf("reading the plans: %w", err)
	}
	plans, err := c.newPlans(pool, observer)
	if err != nil {
		return nil, err
	}

	g := &gateway{pool: pool, byName: map[string]*tenant{}, byKey: map[[sha256.Size]byte]*tenant{}}
	for name, entry := range c.Tenants {
		plan, ok := plans[entry.Plan]
		if !ok {
			return nil, fmt.Errorf("tenant %q: there is no plan %q", name, entry.Plan)
		}
		hash := sha256.Sum256([]byte(entry.Key))
		if entry.Key == "" || g.byKey[hash] != nil {
			return nil, fmt.Errorf("tenant %q needs a key of its own", name)
		}
		t := &tenant{name, plan}
		g.byName[name], g.byKey[hash] = t, t
	}
	return g, nil
}

func (c *config) checkSettings() error {
	switch {
	case c.Replicas < 1:
		return errors.New("replicas must be 1 or more")
	case c.Timeout <= 0:
		return errors.New("timeout must be a duration, such as 500ms")
	case len(c.Tenants) == 0:
		return errors.New("tenants is missing")
	}
	return nil
}

func (c *config) newPlans(pool limiter.Pool, observer limiter.Option) (map[string]plan, error) {
	// Paid quotas and blocks fail closed. The limits that only protect the service may
	// fall back. A decision fails if any of its limiters does, so while Redis is down
	// every call gets 503. If you would rather serve calls that you cannot bill, and
	// tenants that are blocked, let all four limiters fall back.
	failClosed := []limiter.Option{observer, limiter.WithTimeout(c.Timeout)}
	fallBack := append(slices.Clone(failClosed), limiter.WithFallback(c.Replicas))
	forGlobal := slices.Clone(fallBack)
	if c.ShardByTenant {
		// On a Cluster, a tenant's three limiters are then one atomic script. The global limit is a second one.
		byTenant := limiter.WithShardKey(func(tenant string) string { return tenant })
		failClosed = append(failClosed, byTenant)
		fallBack = append(fallBack, byTenant)
	}

	var errs []error
	newLimiter := func(key, name string, text yaml.Node, opts []limiter.Option, more ...limiter.Rule) *limiter.Limiter {
		policy, err := readPolicy(key, text)
		if err != nil {
			errs = append(errs, err)
			return nil
		}
		l, err := limiter.New(pool, name, append(policy, more...), opts...)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s, line %d: %w", key, text.Line, err))
		}
		return l
	}
	global := newLimiter("global", "global", c.Global, forGlobal)
	plans := map[string]plan{}
	for name, p := range c.Plans {
		key := "plans." + name
		plans[name] = plan{
			requests: newLimiter(key+".requests", "requests", p.Requests, failClosed, limiter.Blocklist()),
			tokens:   newLimiter(key+".tokens", "tokens", p.Tokens, failClosed),
			calls:    newLimiter(key+".calls", "calls", p.Calls, fallBack),
			global:   global,
		}
	}
	return plans, errors.Join(errs...)
}

// readPolicy returns the policy at a key. Its error names the key and the line.
func readPolicy(key string, text yaml.Node) (limiter.Policy, error) {
	var policy policytext.Policy
	if err := text.Decode(&policy); err != nil {
		return nil, fmt.Errorf("%s, line %d: %w", key, text.Line, err)
	}
	if len(policy.Policy) == 0 {
		return nil, fmt.Errorf(`%s is missing; for no limit, write "unlimited"`, key)
	}
	return policy.Policy, nil
}
