package main

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/limiter/limiter"
)

// A code works once, but the reply to Sign in can be slow or lost, and the person then taps again.
// So the new session's token is made from a nonce and the digits, and the nonce is kept for the old
// token. A later tap with the same digits finds the same session. That ends when the browser
// comes home with its new token, after five tries, or when a code would have expired.

func (a *app) verify(v *visit) error {
	v.Phone = cmp.Or(v.Phone, v.session.Latest) // each tab posts its own number
	number := v.Phone
	if v.session.find(number) < 0 {
		if v.session.User != "" {
			return v.redirect("/")
		}
		return v.show(numberPage, http.StatusBadRequest, "That code is no longer good. Ask for a new one.")
	}
	// A second tap cancels the first request, which must still finish.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.r.Context()), 15*time.Second)
	defer cancel()
	token, err := a.signIn(ctx, v, number, v.r.PostFormValue("code"))
	if err != nil {
		return a.explainCode(v, number, err)
	}
	deviceToken, err := a.limits.codes.Remember(number)
	if err != nil {
		return err
	}
	a.deviceCookie.set(v.w, deviceToken)
	a.sessionCookie.set(v.w, token)
	return v.redirect("/")
}

// signIn returns the token of a session that is signed in. It is a new one, so that a token
// that was planted before the sign-in is worth nothing after it.
func (a *app) signIn(ctx context.Context, v *visit, number, typed string) (token string, err error) {
	old := v.session.token
	turn, err := a.limits.signIns.Wait(ctx, sessionKey(old)) // a browser's taps take turns
	if err != nil {
		return "", err
	}
	release := turn.Hold(ctx)
	defer release()
	if token, err := a.tokenOfEarlierTap(ctx, old, number, typed); token != "" || err != nil {
		return token, err
	}
	if err := a.limits.verify(ctx, a.caller(v, number), typed); err != nil {
		return "", err
	}

	nonce := rand.Text()
	next := v.session.signedIn(a.tokenOf(nonce, typed), number)
	return next.token, errors.Join(a.sessions.save(ctx, next), a.sessions.saveNonce(ctx, old, number, nonce))
}

// tokenOfEarlierTap returns "" unless the old token has just signed in with the same digits.
func (a *app) tokenOfEarlierTap(ctx context.Context, old, number, typed string) (string, error) {
	nonce, err := a.sessions.nonce(ctx, old, number)
	if nonce == "" {
		return "", err
	}
	if res, err := a.limits.laterTaps.Allow(ctx, nonce); !res.Allowed {
		return "", err
	}
	found, err := a.sessions.load(ctx, a.tokenOf(nonce, typed))
	if found.User != number {
		return "", err
	}
	return found.token, nil
}

// tokenOf returns a token that nobody can work out without the secret. Of what was typed, only the digits count.
func (a *app) tokenOf(nonce, typed string) string {
	digits := strings.FieldsFunc(typed, func(r rune) bool { return !unicode.IsDigit(r) })
	mac := hmac.New(sha256.New, a.secrets.subjects)
	fmt.Fprintf(mac, "session %s %s", nonce, strings.Join(digits, ""))
	return base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(mac.Sum(nil)[:16])
}

// explainCode shows the code page again, after an error from signIn.
func (a *app) explainCode(v *visit, number string, err error) error {
	var wrong *limiter.WrongCodeError
	var refused *limiter.RefusedError
	switch {
	case errors.As(err, &wrong) && wrong.AttemptsLeft > 0:
		return a.askForCode(v, number, http.StatusBadRequest, fmt.Sprintf("Wrong code. Attempts left: %d.", wrong.AttemptsLeft))
	case wrong != nil:
		return a.askForCode(v, number, http.StatusBadRequest, "Wrong code, and no attempts left.")
	case errors.Is(err, limiter.ErrNoCode):
		return a.askForCode(v, number, http.StatusBadRequest, "That code did not work.")
	case errors.Is(err, limiter.ErrInvalid):
		return a.askForCode(v, number, http.StatusBadRequest, "Enter the 6 digits, and nothing else.")
	case errors.As(err, &refused):
		v.RetryIn = wait(refused.Result.RetryAfter)
		return a.askForCode(v, number, http.StatusTooManyRequests, "Too many tries.")
	}
	return err
}
