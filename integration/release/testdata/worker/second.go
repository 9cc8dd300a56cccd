package main

import (
	"bytes"
	"time"

	"github.com/limiter/limiter"
)

// This file uses what the second release added to the API.

func init() {
	policies["slots"] = limiter.Policy{limiter.Concurrent(3, 40*time.Second), limiter.Window(50, time.Hour)}
	policies["backoff"] = limiter.Policy{limiter.Backoff(time.Minute, 0, 5*time.Second, 20*time.Second)}
	policies["blocks"] = limiter.Policy{limiter.Blocklist(), limiter.Window(10, time.Minute)}

	options = func(c call) []limiter.Option {
		if !c.Hashed {
			return nil
		}
		return []limiter.Option{limiter.WithHashedSubjects(bytes.Repeat([]byte("h"), 32))}
	}
	codeOptions = []limiter.Option{limiter.WithFixedCodes(map[string]string{"reviewer": "0123456789"}, time.Now().Add(time.Hour))}
	withToken = (*limiter.Codes).Device
	laterOps["settle"] = func(w *worker, c call) (answer, error) {
		r := w.receipts[c.Receipt]
		return answer{}, r.result.Settle(ctx, r.request.Cost(c.Cost))
	}
	laterOps["release"] = func(w *worker, c call) (answer, error) {
		w.receipts[c.Receipt].result.Hold(ctx)()
		return answer{}, nil
	}
	laterOps["block"] = func(w *worker, c call) (answer, error) {
		return answer{}, w.limits(c).Block(ctx, c.Subject, time.Duration(c.Cost)*5*time.Second)
	}
	laterOps["unblock"] = func(w *worker, c call) (answer, error) { return answer{}, w.limits(c).Unblock(ctx, c.Subject) }
	laterOps["remember"] = func(w *worker, c call) (a answer, err error) {
		a.Token, err = w.codes(c).Remember(c.Subject)
		return a, err
	}
}
