package memstore

import (
	"crypto/subtle"

	"github.com/limiter/limiter/internal/store"
)

// A code is a stored verification code.
type code struct {
	secret, nonce, tag string
	attempts, created  int64
}

// withCode carries out an operation that has a code, once its checks are tested.
func (t *transaction) withCode(tx *store.Tx, out *store.Outcome) error {
	given := tx.Code
	hash := given.Key.Hash(given.Subject)
	e := t.table(hash).find(given.Key, given.Subject, hash, t.now)
	var live *code // nil unless the caller has its secret
	if e != nil && given.Tags[valueOf[code](e).secret] != "" {
		live = valueOf[code](e)
	}
	switch {
	case tx.Op == store.PeekCode && live != nil:
		out.Code = store.CodeState{TTL: e.expires - t.now, Attempts: live.attempts}
	case tx.Op == store.PeekCode || !out.Admitted:
	case tx.Op == store.Issue:
		return t.issue(given, e, live, &out.Code)
	default:
		return t.verify(tx, e, live, &out.Code)
	}
	return nil
}

// issue stores the given code, or renews a live one that is young enough to be resent.
func (t *transaction) issue(given *store.Code, e *entry, live *code, state *store.CodeState) error {
	var newKeys int64
	if e == nil {
		newKeys = 1
	}
	if err := t.reserve(newKeys, (*check).paysOnAdmission); err != nil {
		return err
	}
	if e == nil {
		e = t.insert(given.Key, given.Subject, given.Key.Hash(given.Subject), t.now+given.TTL)
	}
	t.table(e.hash).setExpiry(e, t.now+given.TTL)
	stored := valueOf[code](e)
	if live == nil || t.now >= live.created+given.TTL {
		*stored = code{given.Secret, given.Nonce, given.Tags[given.Secret], given.Attempts, t.now}
	}
	t.pay(store.PayOnAdmission)
	state.Secret, state.Nonce = stored.secret, stored.nonce
	return nil
}

func (t *transaction) verify(tx *store.Tx, e *entry, live *code, state *store.CodeState) error {
	// Look for room before comparing. A store that is full would refuse to count
	// wrong guesses, and yet confirm a right one.
	mayPay := func(c *check) bool {
		paysForGuess := live != nil && c.pays(store.PayOnWrongGuess)
		return c.paysOnAdmission() || paysForGuess
	}
	if err := t.reserve(0, mayPay); err != nil {
		return err
	}
	t.pay(store.PayOnAdmission)
	switch {
	case live == nil:
		state.Verdict = store.Missing
	case subtle.ConstantTimeCompare([]byte(tx.Code.Tags[live.secret]), []byte(live.tag)) == 1:
		state.Verdict = store.Right
		if tx.Op == store.Verify {
			t.table(e.hash).delete(e)
		}
	default:
		t.pay(store.PayOnWrongGuess)
		live.attempts--
		if live.attempts == 0 {
			t.table(e.hash).delete(e)
		}
		state.Verdict, state.Attempts = store.Wrong, live.attempts
	}
	return nil
}
