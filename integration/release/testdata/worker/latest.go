package main

import (
	"bytes"
	"errors"
	"time"

	"github.com/limiter/limiter"
)

// This file uses what the latest release added to the API.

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
	otherOp = (*worker).doLatest
}

func (w *worker) doLatest(c call) (a answer, err error) {
	switch c.Op {
	case "settle":
		r := w.receipts[c.Receipt]
		err = r.result.Settle(ctx, r.request.Cost(c.Cost))
	case "release":
		w.receipts[c.Receipt].result.Hold(ctx)()
	case "block":
		err = w.limits(c).Block(ctx, c.Subject, time.Duration(c.Cost)*5*time.Second)
	case "unblock":
		err = w.limits(c).Unblock(ctx, c.Subject)
	case "remember":
		a.Token, err = w.codes(c).Remember(c.Subject)
	default:
		err = errors.New("unknown operation")
	}
	return a, err
}
