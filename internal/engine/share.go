package engine

import "context"

// newShare returns the limiter that takes l's place in an outage. It uses the
// fallback store, and each of its rules gives one replica's share of l's limit.
// If l fails open, it has no rules, and so admits everything.
func newShare(l *Limiter) *Limiter {
	share := &Limiter{
		Config: Config{Backend: l.Backend, Owner: l.Owner, Name: l.Name, Scope: l.Scope, Pay: l.Pay, Timeout: l.Timeout},
		store:  l.Backend.fallback(), refusals: l.refusals,
	}
	if l.fallsBack() {
		for _, rule := range l.Rules {
			share.Rules = append(share.Rules, shareRule{rule, l.Replicas})
		}
	}
	return share
}

// A shareRule divides the limit of another rule, and rounds up.
type shareRule struct {
	whole    Rule
	replicas int64
}

func (s shareRule) Ask(ctx context.Context, subject string, clock *Clock) (*Limit, error) {
	whole, err := s.whole.Ask(ctx, subject, clock)
	if whole == nil {
		return nil, err
	}
	share := *whole
	share.whole = whole
	share.N = (whole.N + s.replicas - 1) / s.replicas
	share.Rate = (whole.Rate + s.replicas - 1) / s.replicas
	return &share, nil
}

func (l *Limiter) fallsBack() bool { return l.Replicas > 0 }
func (l *Limiter) isShare() bool   { return l.store != &l.Backend.store }

func (r Request) fallsBack() bool   { return r.Limiter.fallsBack() }
func (r Request) failsClosed() bool { return r.Limiter.share == nil }

// onShare returns the same request to the limiter's share.
func (r Request) onShare() Request {
	r.Limiter = r.Limiter.share
	return r
}
