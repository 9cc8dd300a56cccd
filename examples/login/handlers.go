package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/limiter/limiter"
)

// home shows the step that this tab has reached.
func (a *app) home(v *visit) error {
	var number string
	if i, err := strconv.Atoi(v.r.FormValue("n")); err == nil && i >= 0 && i < len(v.session.Sent) {
		number = v.session.Sent[i].Phone
	} else if v.session.User == "" {
		number = v.session.Latest
	}
	switch {
	case v.r.Form.Has("form") && v.session.User == "": // see formURL
		v.Phone = v.session.Latest
	case v.session.find(number) >= 0:
		return a.askForCode(v, number, http.StatusOK, "")
	case v.session.User != "":
		v.Phone = v.session.User
		return v.show(signedInPage, http.StatusOK, "")
	}
	return v.show(numberPage, http.StatusOK, "")
}

func (a *app) send(v *visit) error {
	number, err := a.normalize(v.Phone)
	first := v.session.find(number) < 0
	if first && v.session.User != "" {
		return v.redirect("/")
	}
	if v.tooLong {
		return v.show(numberPage, http.StatusBadRequest, "The number is too long.")
	}
	if err != nil {
		return v.show(numberPage, http.StatusBadRequest, explainNumber(v.Phone, a.countries[0], err))
	}
	// Once the quota is charged the message goes out, even if the browser leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.r.Context()), 15*time.Second)
	defer cancel()
	code, err := a.limits.issue(ctx, a.caller(v, number))
	if errors.As(err, new(*limiter.RefusedError)) {
		return a.refuseToSend(v, number)
	}
	if err != nil {
		return err
	}
	// Save before delivering: the person may press Stop, and ask again meanwhile.
	earlier := v.session.sentTo(number)
	v.session.record(code)
	if err := a.sessions.save(ctx, v.session); err != nil {
		return errors.Join(err, code.Refund(ctx))
	}
	if !code.Fixed {
		err = a.deliver(ctx, code.To, fmt.Sprintf("%s is your sign-in code. Do not share it.", code.Digits()))
	}
	switch {
	case errors.Is(err, errRejected):
		return a.undoSend(ctx, v, code, earlier)
	case err != nil: // the message may have gone, so there is no refund
		slog.Error("delivery is in doubt", "err", err)
		return a.askForCode(v, number, http.StatusBadGateway, "The message may be late. Enter the code if it arrives.")
	}
	return v.redirect(v.codeURL(number))
}

// refuseToSend says when to come back, but not which limit refused.
func (a *app) refuseToSend(v *visit, number string) error {
	if v.session.find(number) >= 0 {
		v.session.Latest = number
		if err := a.sessions.save(v.r.Context(), v.session); err != nil {
			return err
		}
		return a.askForCode(v, number, http.StatusTooManyRequests, tooEarly)
	}
	status, err := a.limits.status(v.r.Context(), a.caller(v, number))
	if err != nil {
		return err
	}
	v.RetryIn = wait(status.RetryAfter)
	if status.Rule != tries { // others may have used up the number or its range
		return v.show(numberPage, http.StatusTooManyRequests, "")
	}
	return v.show(numberPage, http.StatusTooManyRequests, "Too many tries.")
}

// undoSend refunds a message that the provider rejected, and takes it out of the
// session. Before that message, the session had earlier for its number.
func (a *app) undoSend(ctx context.Context, v *visit, code limiter.Code, earlier sentCode) error {
	if err := code.Refund(ctx); err != nil {
		slog.Warn("a rejected message is not refunded yet", "err", err)
	}
	// Load it again, since another tab may have changed it during the delivery.
	current, err := a.sessions.load(ctx, v.session.token)
	if err != nil {
		return err
	}
	current.unrecord(code, earlier)
	if err := a.sessions.save(ctx, current); err != nil {
		return err
	}
	v.session = current
	if current.find(code.To) >= 0 {
		return a.askForCode(v, code.To, http.StatusBadGateway, "The message could not be sent. Try again.")
	}
	return v.show(numberPage, http.StatusBadGateway, "The message could not be sent. Check the number and try again.")
}

func (a *app) verify(v *visit) error {
	v.Phone = cmp.Or(v.Phone, v.session.Latest) // each tab posts its own number
	number := v.Phone
	if v.session.find(number) < 0 {
		if v.session.User != "" {
			return v.redirect("/")
		}
		return v.show(numberPage, http.StatusBadRequest, "That code is no longer good. Ask for a new one.")
	}
	deviceToken, err := a.limits.verify(v.r.Context(), a.caller(v, number), v.r.PostFormValue("code"))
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
	return a.signIn(v, number)
}

// signIn changes the session's token, so that one planted before the sign-in is
// worth nothing after it.
func (a *app) signIn(v *visit, number string) error {
	old := v.session.token
	v.session.token, v.session.User = rand.Text(), number
	v.session.forget(number)
	if err := errors.Join(a.sessions.save(v.r.Context(), v.session), a.sessions.end(v.r.Context(), old)); err != nil {
		return err
	}
	a.sessionCookie.set(v.w, v.session.token)
	return v.redirect("/")
}

// back returns to the number form, with the number in it. Codes already sent stay good.
func (a *app) back(v *visit) error {
	if v.session.User != "" {
		return v.redirect("/")
	}
	v.Phone = cmp.Or(v.Phone, v.session.Latest)
	if v.session.Latest != "" {
		v.session.Latest = ""
		if err := a.sessions.save(v.r.Context(), v.session); err != nil {
			return err
		}
	}
	return v.show(numberPage, http.StatusOK, "")
}

// logout clears the session cookie even if Redis is down, and keeps the device cookie.
func (a *app) logout(w http.ResponseWriter, r *http.Request) {
	a.sessionCookie.clear(w)
	if err := a.sessions.end(context.WithoutCancel(r.Context()), a.sessionCookie.get(r)); err != nil {
		slog.Error("a signed-out session stays in Redis until it expires", "err", err)
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// askForCode shows the code page for a number in the session. The wait and the
// code's state come from Redis each time, so the page cannot disagree with it.
func (a *app) askForCode(v *visit, number string, httpStatus int, problem string) error {
	status, err := a.limits.status(v.r.Context(), a.caller(v, number))
	if err != nil {
		return err
	}
	v.Phone = number
	v.URL = v.codeURL(number)
	v.Sent = v.session.sentTo(number)
	v.ResendIn = wait(status.RetryAfter)
	v.Expired = status.ExpiresIn == 0 || v.Sent.Undelivered
	return v.show(codePage, httpStatus, problem)
}
