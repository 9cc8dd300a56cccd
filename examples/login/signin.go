package main

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"net/http"

	"github.com/limiter/limiter"
)

// Signing in takes two requests, so that a slow or lost reply does not use up the code.
//
//  1. verify checks the digits, and answers with the token of a session that is signed in. The old
//     token is not signed in. With it and the digits, the person can tap again.
//  2. The first request with the new token shows that the reply has arrived. Then
//     completeSignIn uses up the code, and ends the old session.

// A pendingSignIn is what the second request needs of the first.
type pendingSignIn struct{ OldToken, Typed string }

func (a *app) verify(v *visit) error {
	v.Phone = cmp.Or(v.Phone, v.session.Latest) // each tab posts its own number
	number := v.Phone
	if v.session.find(number) < 0 {
		if v.session.User != "" {
			return v.redirect("/")
		}
		return v.show(numberPage, http.StatusBadRequest, "That code is no longer good. Ask for a new one.")
	}
	typed := v.r.PostFormValue("code")
	deviceToken, err := a.limits.check(v.r.Context(), a.caller(v, number), typed)
	var wrong *limiter.WrongCodeError
	var refused *limiter.RefusedError
	switch {
	case errors.As(err, &wrong) && wrong.AttemptsLeft > 0:
		return a.askForCode(v, number, http.StatusBadRequest, fmt.Sprintf("Wrong code. Attempts left: %d.", wrong.AttemptsLeft))
	case wrong != nil:
		return a.askForCode(v, number, http.StatusBadRequest, "Wrong code, and no attempts left.")
	case errors.Is(err, limiter.ErrNoCode):
		return a.askForCode(v, number, http.StatusBadRequest, "")
	case errors.Is(err, limiter.ErrInvalid):
		return a.askForCode(v, number, http.StatusBadRequest, "Enter the 6 digits, and nothing else.")
	case errors.As(err, &refused):
		v.RetryIn = wait(refused.Result.RetryAfter)
		return a.askForCode(v, number, http.StatusTooManyRequests, "Too many tries.")
	case err != nil:
		return err
	}
	a.deviceCookie.set(v.w, deviceToken)
	return a.signIn(v, number, typed)
}

// signIn changes the session's token, so that one planted before the sign-in is
// worth nothing after it.
func (a *app) signIn(v *visit, number, typed string) error {
	v.session.Pending = &pendingSignIn{OldToken: v.session.token, Typed: typed}
	v.session.token = a.tokenAfter(v.session.token, number, typed)
	v.session.User = number
	v.session.forget(number)
	if err := a.sessions.save(v.r.Context(), v.session); err != nil {
		return err
	}
	a.sessionCookie.set(v.w, v.session.token)
	return v.redirect("/")
}

// tokenAfter returns the token that follows a sign-in. A second tap gets the same one, so it
// does not matter which reply arrives. Nobody can work it out without the secret.
func (a *app) tokenAfter(old, number, typed string) string {
	mac := hmac.New(sha256.New, a.secrets.subjects)
	fmt.Fprintf(mac, "session %q %q %q", old, number, typed)
	return base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(mac.Sum(nil)[:16])
}

// completeSignIn is for a session that has a pending sign-in. After an error, the next request tries again.
func (a *app) completeSignIn(ctx context.Context, v *visit) error {
	pending := v.session.Pending
	if err := a.limits.useUp(ctx, a.caller(v, v.session.User), pending.Typed); err != nil {
		return err
	}
	if err := a.sessions.end(ctx, pending.OldToken); err != nil {
		return err
	}
	v.session.Pending = nil
	return a.sessions.save(ctx, v.session)
}
