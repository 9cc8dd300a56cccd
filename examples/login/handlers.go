package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
)

// home shows the step that this tab has reached.
func (a *app) home(v *visit) error {
	if err := a.sessions.endPrevious(v.r.Context(), v.session); err != nil {
		return err
	}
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
	ctx := context.WithoutCancel(r.Context())
	current, err := a.sessions.load(ctx, a.sessionCookie.get(r))
	if err := errors.Join(err, a.sessions.endPrevious(ctx, current), a.sessions.end(ctx, current)); err != nil {
		slog.Error("a signed-out session stays in Redis until it expires", "err", err)
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// notFound answers a path that has no page.
func notFound(w http.ResponseWriter, r *http.Request) {
	_ = (&visit{w: w, r: r}).show(notFoundPage, http.StatusNotFound, "")
}

// onlyForForms answers a browser that has opened a form's address, as from its history.
func onlyForForms(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Allow", http.MethodPost)
	_ = (&visit{w: w, r: r}).show(notFoundPage, http.StatusMethodNotAllowed, "")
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
	if status.ExpiresIn == 0 || v.Sent.Undelivered {
		nonce, err := a.sessions.nonce(v.r.Context(), v.session.token, number)
		if err != nil {
			return err
		}
		v.Expired = nonce == "" // after a lost reply, the same digits still work
	}
	return v.show(codePage, httpStatus, problem)
}
