package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/gomodule/redigo/redis"
)

const sessionLife = 12 * time.Hour

// A session is what is known of a browser: nothing, the phone that it awaits a
// code for, or the phone that it has signed in with.
type session struct {
	token    string
	Phone    string
	SignedIn bool
	ResendAt map[string]time.Time // for each phone that it has had a message sent to
}

// key holds a hash, so that a copy of Redis has no usable cookie in it.
func (s session) key() string { return fmt.Sprintf("login:session:%x", sha256.Sum256([]byte(s.token))) }

// sessions keeps them in Redis, where every instance finds them.
type sessions struct {
	pool  *redis.Pool
	https bool
}

func (s sessions) cookieName() string {
	if s.https {
		return "__Host-session" // no other subdomain can set it
	}
	return "session"
}

// start gives the browser a new token.
func (s sessions) start(w http.ResponseWriter) string {
	token := rand.Text()
	http.SetCookie(w, &http.Cookie{
		Name: s.cookieName(), Value: token, Path: "/",
		HttpOnly: true, Secure: s.https, SameSite: http.SameSiteLaxMode,
	})
	return token
}

func (s sessions) load(w http.ResponseWriter, r *http.Request) (session, error) {
	cookie, err := r.Cookie(s.cookieName())
	if errors.Is(err, http.ErrNoCookie) || cookie.Value == "" {
		return session{token: s.start(w)}, nil
	}
	found := session{token: cookie.Value}
	stored, err := redis.Bytes(s.do(r.Context(), "GET", found.key()))
	if errors.Is(err, redis.ErrNil) {
		return found, nil
	}
	if err == nil {
		err = json.Unmarshal(stored, &found)
	}
	return found, err
}

func (s sessions) save(ctx context.Context, value session, life time.Duration) error {
	stored, err := json.Marshal(value)
	if err == nil {
		_, err = s.do(ctx, "SET", value.key(), stored, "PX", life.Milliseconds())
	}
	return err
}

func (s sessions) end(ctx context.Context, value session) error {
	_, err := s.do(ctx, "DEL", value.key())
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
