package main

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/gomodule/redigo/redis"
)

const sessionLife = 12 * time.Hour

// sessions keeps them in Redis, where every instance finds them. Redis gets only
// a hash of the token, and a value that is encrypted with the token. So a copy
// of Redis has no usable cookie and no phone number.
type sessions struct{ pool *redis.Pool }

func sessionKey(token string) string {
	return fmt.Sprintf("login:session:%x", sha256.Sum256([]byte("name "+token)))
}

func sessionCipher(token string) (cipher.AEAD, error) {
	key := sha256.Sum256([]byte("cipher " + token))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// load returns the token's session, or a new one if there is none.
func (s sessions) load(ctx context.Context, token string) (session, error) {
	found := newSession(token)
	sealed, err := redis.Bytes(s.do(ctx, "GET", sessionKey(token)))
	if errors.Is(err, redis.ErrNil) {
		return found, nil
	}
	if err != nil {
		return found, err
	}
	aead, err := sessionCipher(token)
	if err != nil {
		return found, err
	}
	plain, err := aead.Open(nil, nil, sealed, nil)
	if err == nil {
		err = json.Unmarshal(plain, &found)
	}
	return found, err
}

func (s sessions) save(ctx context.Context, value session) error {
	plain, err := json.Marshal(value)
	if err != nil {
		return err
	}
	aead, err := sessionCipher(value.token)
	if err != nil {
		return err
	}
	_, err = s.do(ctx, "SET", sessionKey(value.token), aead.Seal(nil, nil, plain, nil), "PX", sessionLife.Milliseconds())
	return err
}

// change loads a session again, since another tab may have saved it, and changes what it says of a number.
func (s sessions) change(ctx context.Context, token, number string, edit func(*session)) (session, error) {
	current, err := s.load(ctx, token)
	if err != nil || current.find(number) < 0 {
		return current, err
	}
	edit(&current)
	return current, s.save(ctx, current)
}

// end ends a session, and the later taps that it could still make.
func (s sessions) end(ctx context.Context, current session) error {
	keys := redis.Args{sessionKey(current.token)}
	for _, sent := range current.Sent {
		keys = keys.Add(nonceKey(current.token, sent.Phone))
	}
	_, err := s.do(ctx, "DEL", keys...)
	return err
}

// nonceKey is where a sign-in leaves its nonce for a later tap: see signin.go.
func nonceKey(token, number string) string {
	return fmt.Sprintf("login:nonce:%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", token, number)))
}

func (s sessions) saveNonce(ctx context.Context, token, number, nonce string) error {
	_, err := s.do(ctx, "SET", nonceKey(token, number), nonce, "PX", codeLife.Milliseconds())
	return err
}

// nonce returns "" unless the token has just signed in with the number.
func (s sessions) nonce(ctx context.Context, token, number string) (string, error) {
	nonce, err := redis.String(s.do(ctx, "GET", nonceKey(token, number)))
	if errors.Is(err, redis.ErrNil) {
		return "", nil
	}
	return nonce, err
}

// endPrevious ends what the browser had before it signed in.
func (s sessions) endPrevious(ctx context.Context, current session) error {
	if current.Previous == "" {
		return nil
	}
	_, err := s.do(ctx, "DEL", sessionKey(current.Previous), nonceKey(current.Previous, current.User))
	return err
}

func (s sessions) do(ctx context.Context, command string, args ...any) (any, error) {
	conn, err := s.pool.GetContext(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Do(command, args...)
}
