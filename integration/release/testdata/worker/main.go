// Command worker reads one call as JSON from each line of its input, makes it,
// and prints the answer as JSON. This file uses only the API of the first release,
// so that it can be built from every release and from the working tree.
//
//	worker URL [CLOCK]
//
// CLOCK is Lua to put before each script, which replaces the server's clock.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"
	_ "time/tzdata"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
)

type call struct {
	Op, Prefix, Policy, Subject, Digits, Token string
	Cost, Receipt                              int
	Hashed                                     bool
}

type answer struct {
	Result                 limiter.Result
	Err, Digits, Token     string
	ExpiresIn, ResendAfter time.Duration
	Receipt, Units         int
}

var (
	ctx      = context.Background()
	shanghai = must(time.LoadLocation("Asia/Shanghai"))
	policies = map[string]limiter.Policy{
		"window":      {limiter.Window(10, time.Minute)},
		"cooldown":    {limiter.Cooldown(20 * time.Second)},
		"calendar":    {limiter.Daily(10, shanghai), limiter.Monthly(40, time.UTC)},
		"sliding":     {limiter.Sliding(10, time.Minute)},
		"shadow":      {limiter.Window(20, time.Minute), limiter.Window(5, time.Minute).Shadow(), limiter.Sliding(6, time.Hour).Shadow()},
		"bucket":      {limiter.Bucket(7, time.Minute, 20)},
		"fast bucket": {limiter.Bucket(13, time.Minute, 20)}, // the same key at another rate
	}
)

type worker struct {
	pool     *redis.Pool
	receipts []receipt
}

// A receipt is an earlier Allow or Issue.
type receipt struct {
	refund  func(context.Context) error
	result  limiter.Result
	request limiter.Request
}

func main() {
	w := worker{pool: must(limiter.NewPool(os.Args[1]))}
	if len(os.Args) > 2 {
		url, clock := os.Args[1], os.Args[2]
		w.pool = &redis.Pool{MaxIdle: 1, Dial: func() (redis.Conn, error) {
			conn, err := redis.DialURL(url)
			return &clockConn{Conn: conn, clock: clock}, err
		}}
	}
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for c := (call{}); in.Decode(&c) == nil; c = (call{}) {
		a, err := w.do(c)
		if refused := new(limiter.RefusedError); errors.As(err, &refused) {
			a.Result = refused.Result
		} else if wrong := new(limiter.WrongCodeError); errors.As(err, &wrong) {
			a.Err = fmt.Sprint("wrong, ", wrong.AttemptsLeft, " left")
		} else if errors.Is(err, limiter.ErrNoCode) {
			a.Err = "no code"
		} else if err != nil {
			log.Fatalf("%+v: %v", c, err)
		}
		must(0, out.Encode(a))
	}
}

// second.go and latest.go add to these, as they do to the policies.
var (
	options     = func(call) []limiter.Option { return nil }
	codeOptions []limiter.Option
	withToken   = func(codes *limiter.Codes, _ string) *limiter.Codes { return codes }
	laterOps    = map[string]func(*worker, call) (answer, error){}
)

func commonOptions(c call) []limiter.Option {
	return append(options(c), limiter.WithPrefix(c.Prefix), limiter.WithTimeout(time.Minute))
}

func (w *worker) limits(c call) *limiter.Limiter {
	return must(limiter.New(w.pool, "limits", policies[c.Policy], commonOptions(c)...))
}

func (w *worker) codes(c call) *limiter.Codes {
	codes := must(limiter.NewCodes(w.pool, "codes", limiter.CodesConfig{
		Secrets: [][]byte{bytes.Repeat([]byte("s"), 32)}, Length: 10,
		Guesses: limiter.Policy{limiter.Sliding(3, time.Hour).Named("guesses")},
	}, append(commonOptions(c), codeOptions...)...))
	return withToken(codes, c.Token)
}

func (w *worker) do(c call) (a answer, err error) {
	target := limiter.Target{To: c.Subject, Purpose: "login", Session: "cookie"}
	a.Receipt = len(w.receipts)
	switch c.Op {
	case "allow":
		l := w.limits(c)
		a.Result, err = l.AllowN(ctx, c.Subject, c.Cost)
		w.receipts = append(w.receipts, receipt{a.Result.Refund, a.Result, l.For(c.Subject)})
	case "peek":
		a.Result, err = w.limits(c).Peek(ctx, c.Subject)
	case "charge":
		err = w.limits(c).Charge(ctx, c.Subject, c.Cost)
	case "reset":
		err = w.limits(c).Reset(ctx, c.Subject)
	case "refund":
		err = w.receipts[c.Receipt].refund(ctx)
	case "issue":
		var code limiter.Code
		code, err = w.codes(c).Issue(ctx, target)
		a.Digits, a.ExpiresIn, a.ResendAfter = code.Digits(), code.ExpiresIn, code.ResendAfter
		w.receipts = append(w.receipts, receipt{refund: code.Refund})
	case "verify":
		err = w.codes(c).Verify(ctx, target, c.Digits)
	case "unlock":
		err = w.codes(c).Unlock(ctx, c.Subject)
	default:
		return laterOps[c.Op](w, c)
	}
	return a, err
}

// A clockConn puts the clock before each script. Redis then knows no script by
// its original hash, so every EVALSHA is followed by an EVAL.
type clockConn struct {
	redis.Conn
	clock string
}

func (c *clockConn) rewrite(command string, args []any) []any {
	if command != "EVAL" {
		return args
	}
	return append([]any{fmt.Sprintf("%s%s", c.clock, args[0])}, args[1:]...)
}

func (c *clockConn) Do(command string, args ...any) (any, error) {
	return c.Conn.Do(command, c.rewrite(command, args)...)
}

func (c *clockConn) Send(command string, args ...any) error {
	return c.Conn.Send(command, c.rewrite(command, args)...)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
