package main

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
)

const sessionLife = 12 * time.Hour

// A session is what is known of a browser.
type session struct {
	token string // from the cookie; it changes at each sign-in

	// ID binds codes to this browser, so that nobody else can use them or spend
	// their attempts. It outlasts a sign-in, since another tab may await a code.
	ID string
	// User is the number that the browser has signed in with.
	User string
	// Sent has each number that the browser has had a code sent to. It only grows,
	// so that a tab's URL can hold an index instead of a phone number.
	Sent []sentCode
	// Latest is the number that a new tab asks the code for.
	Latest string
}

// A sentCode describes the messages to one number.
type sentCode struct {
	Phone    string // empty once the code is used
	Resent   bool   // the latest message was not the first
	Replaced bool   // an earlier message had another code
	// Undelivered says that no message has the live code: the provider rejected it.
	Undelivered bool
}

// find returns the index of a number in Sent, or -1.
func (s session) find(number string) int {
	return slices.IndexFunc(s.Sent, func(sent sentCode) bool { return number != "" && sent.Phone == number })
}

// sentTo returns what was sent to a number, which may be nothing.
func (s session) sentTo(number string) sentCode {
	if i := s.find(number); i >= 0 {
		return s.Sent[i]
	}
	return sentCode{}
}

// record notes a code that is about to be delivered.
func (s *session) record(code limiter.Code) {
	s.Latest = code.To
	if i := s.find(code.To); i >= 0 {
		s.Sent[i] = sentCode{Phone: code.To, Resent: true, Replaced: s.Sent[i].Replaced || !code.Resent}
	} else {
		s.Sent = append(s.Sent, sentCode{Phone: code.To})
	}
}

// unrecord undoes record, for a message that was rejected. Before it, the session had earlier.
func (s *session) unrecord(code limiter.Code, earlier sentCode) {
	i := s.find(code.To)
	if i < 0 || earlier.Phone == "" {
		s.forget(code.To)
		return
	}
	s.Sent[i].Resent = false
	s.Sent[i].Undelivered = earlier.Undelivered || !code.Resent
}

// forget stops asking for the code of a number.
func (s *session) forget(number string) {
	if i := s.find(number); i >= 0 {
		s.Sent[i] = sentCode{}
	}
	s.Latest = ""
}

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

func newSession(token string) session { return session{token: token, ID: token} }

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

func (s sessions) end(ctx context.Context, token string) error {
	_, err := s.do(ctx, "DEL", sessionKey(token))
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
