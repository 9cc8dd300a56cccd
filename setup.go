package limiter

import (
	"errors"
	"fmt"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/store"
)

// A setup is what a Limiter or a Codes has beside its rules: the pool, the name and the options.
type setup struct {
	options
	backend *engine.Backend
	name    string
	scope   string // what its keys begin with
	owner   uint64 // see engine.Config
}

func newSetup(pool Pool, name string, opts []Option) (setup, error) {
	if bounds.IsNil(pool) {
		return setup{}, errors.New("the pool is nil")
	}
	backend, err := engine.BackendOf(pool)
	if err != nil {
		return setup{}, err
	}
	if !bounds.IsName(name) {
		return setup{}, fmt.Errorf("the name must be %s", bounds.NameSyntax)
	}
	o, err := collect(opts)
	if err != nil {
		return setup{}, err
	}
	return setup{options: o, backend: backend, name: name, scope: store.Scope(o.prefix, name), owner: engine.NewOwner()}, nil
}

// engineConfig describes a limiter for a valid policy, with the options that [New] and [NewCodes]
// both use. The names of its counters begin with the namespace.
func (s *setup) engineConfig(policy Policy, namespace string, pay store.Action) engine.Config {
	return engine.Config{
		Backend: s.backend, Owner: s.owner, Name: s.name, Scope: s.scope, Timeout: s.timeout,
		Rules: policy.forEngine(keyspace{s.scope, namespace}), Pay: pay,
	}
}
