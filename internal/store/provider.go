package store

import "errors"

// A Provider is embedded in a pool that brings its own store, and so needs no
// Redis. It adds no exported method to that pool.
type Provider struct {
	store Store
	err   error
}

// Provide returns a Provider of s, or of the reason why there is no store.
func Provide(s Store, err error) Provider { return Provider{s, err} }

func (p Provider) provided() (Store, error) { return p.store, p.err }

// Of returns the store that pool brings, or nil if it brings none.
func Of[Pool any](pool Pool) (s Store, err error) {
	p, ok := any(pool).(interface{ provided() (Store, error) })
	if !ok {
		return nil, nil
	}
	defer func() {
		if recover() != nil { // only a nil pointer on the way to the Provider can panic
			err = errors.New("the pool embeds a nil pool")
		}
	}()
	return p.provided()
}
