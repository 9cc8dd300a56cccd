package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/limiter/limiter"
)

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
		return v.show(numberPage, http.StatusBadRequest, explainNumber(v.Phone, a.countries, err))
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
	if code.Fixed { // the reviewer knows the code, and gets no message
		return v.redirect(v.codeURL(number))
	}
	switch err := a.attempt(ctx, code); {
	case errors.Is(err, errRejected):
		return a.undoSend(ctx, v, code, earlier)
	case err != nil: // the message may have gone, so there is no refund
		slog.Error("delivery is in doubt", "err", err)
		return a.askForCode(v, number, http.StatusBadGateway, "The message may be late. Enter the code if it arrives.")
	}
	if _, err := a.sessions.change(ctx, v.session.token, number, func(s *session) { s.accept(number) }); err != nil {
		slog.Warn("the page will not say that the message was sent", "err", err)
	}
	return v.redirect(v.codeURL(number))
}

// attempt calls the provider. A rejected message is refunded, so only the cap on attempts
// keeps one number from calling it every few seconds.
func (a *app) attempt(ctx context.Context, code limiter.Code) error {
	if res, err := a.limits.attempts.Allow(ctx, code.To); !res.Allowed {
		slog.Warn("the provider was not called", "wait", res.RetryAfter, "err", err)
		return errRejected
	}
	return a.deliver(ctx, code.To, fmt.Sprintf("%s is your sign-in code. Do not share it.", code.Digits()))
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
	return v.show(numberPage, http.StatusTooManyRequests, "We cannot send a code just now.")
}

// undoSend refunds a message that the provider rejected, and takes it out of the
// session. Before that message, the session had earlier for its number.
func (a *app) undoSend(ctx context.Context, v *visit, code limiter.Code, earlier sentCode) error {
	if err := code.Refund(ctx); err != nil {
		slog.Warn("a rejected message is not refunded yet", "err", err)
	}
	current, err := a.sessions.change(ctx, v.session.token, code.To, func(s *session) { s.unrecord(code, earlier) })
	if err != nil {
		return err
	}
	v.session = current
	if current.find(code.To) >= 0 {
		return a.askForCode(v, code.To, http.StatusBadGateway, "The message could not be sent. Try again.")
	}
	return v.show(numberPage, http.StatusBadGateway, "The message could not be sent. Check the number and try again.")
}
