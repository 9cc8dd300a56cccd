package limiter

import (
	"fmt"

	"github.com/limiter/limiter/internal/bounds"
	"github.com/limiter/limiter/internal/store"
)

// clean returns the normalised subject. With an error, that is empty.
func (o *options) clean(subject string) (string, error) {
	if err := checkSubject(subject); err != nil {
		return "", err
	}
	for _, normalize := range o.normalize {
		var err error
		if subject, err = normalize(subject); err != nil {
			return "", fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		if err := checkSubject(subject); err != nil {
			return "", err
		}
	}
	return subject, nil
}

func checkSubject(subject string) error {
	if subject == "" || len(subject) > bounds.MaxSubject {
		return fmt.Errorf("%w: a subject must have 1 to %d bytes, not %d", ErrInvalid, bounds.MaxSubject, len(subject))
	}
	return nil
}

// stored returns a normalised subject as it is in keys, together with any shard key.
func (s *setup) stored(subject string) (string, error) {
	shardKey, err := s.storedShardKey(subject)
	if err != nil {
		return "", err
	}
	return store.JoinSubject(shardKey, s.hashed(subject)), nil
}

// hashed returns the subject's keyed hash or, without WithHashedSubjects, the subject.
func (s *setup) hashed(subject string) string {
	if s.hash == nil {
		return subject
	}
	return s.hash(s.name, subject)
}

// storedShardKey returns the subject's shard key as it is in keys, or "" if it has none.
func (o *options) storedShardKey(subject string) (string, error) {
	if o.shardKey == nil {
		return "", nil
	}
	shardKey := o.shardKey(subject)
	if len(shardKey) > bounds.MaxShardKey {
		return "", fmt.Errorf("%w: a shard key must have at most %d bytes, not %d", ErrInvalid, bounds.MaxShardKey, len(shardKey))
	}
	if shardKey == "" || o.hash == nil {
		return shardKey, nil
	}
	return o.hash("", shardKey), nil // without the limiter's name, so that limiters agree
}
