package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// CodesConfig configures [NewCodes]. Only Secrets is required.
type CodesConfig struct {
	// Secrets are random, 32 bytes or more each, and the same on every
	// instance. The first issues, and all verify. Keep them out of Redis.
	Secrets [][]byte
	// Length is 4 to 10 digits. The default is 6. Below 6, Guesses must be given.
	Length int
	// TTL is how long a code is good for after each send. The default is 5
	// minutes. No code lives beyond twice TTL.
	TTL time.Duration
	// Attempts is how many wrong guesses end a code. The default is 5.
	Attempts int
	// Sends limits Issue for each recipient. If nil, it is Cooldown(time.Minute),
	// Sliding(5, time.Hour) and Sliding(10, 24*time.Hour).
	Sends Policy
	// Guesses limits the wrong guesses for each recipient. While it is spent,
	// Issue and Verify refuse, so a stranger can lock a recipient out. If nil,
	// it is Sliding(20, 24*time.Hour).Named("guesses").
	Guesses Policy
}

const minSecret = 32

// complete fills in the defaults, and checks the whole.
func (cfg CodesConfig) complete() (CodesConfig, error) {
	cfg.Length, cfg.TTL, cfg.Attempts = cmp.Or(cfg.Length, 6), cmp.Or(cfg.TTL, 5*time.Minute), cmp.Or(cfg.Attempts, 5)
	switch {
	case len(cfg.Secrets) == 0:
		return cfg, errors.New("field Secrets is required")
	case cfg.Length < 4 || cfg.Length > 10:
		return cfg, fmt.Errorf("field Length must be from 4 to 10, not %d", cfg.Length)
	case cfg.Length < 6 && cfg.Guesses == nil:
		return cfg, errors.New("field Guesses must be given when Length is below 6: the default would make a code easy to guess")
	}
	for i, secret := range cfg.Secrets {
		if len(secret) < minSecret {
			return cfg, fmt.Errorf("field Secrets[%d] must have at least %d bytes, not %d", i, minSecret, len(secret))
		}
	}
	if cfg.Sends == nil {
		cfg.Sends = Policy{Cooldown(time.Minute), Sliding(5, time.Hour), Sliding(10, 24*time.Hour)}
	}
	if cfg.Guesses == nil {
		cfg.Guesses = Policy{Sliding(20, 24*time.Hour).Named("guesses")}
	}
	if err := cfg.Sends.validate(); err != nil {
		return cfg, fmt.Errorf("field Sends: %w", err)
	}
	if err := cfg.Guesses.validate(); err != nil {
		return cfg, fmt.Errorf("field Guesses: %w", err)
	}
	return cfg, cmp.Or(checkDuration("field TTL", cfg.TTL), checkAmount("field Attempts", cfg.Attempts, maxAmount))
}
