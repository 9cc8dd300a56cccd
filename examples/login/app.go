package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/phone"
)

const codeLife = 5 * time.Minute

type config struct {
	secret    []byte
	countries []string // sending anywhere invites SMS pumping
	proxies   []netip.Prefix
	https     bool
	deliver   func(ctx context.Context, to, text string) error
}

type app struct {
	config
	sessions sessions
	clientIP httplimit.KeyFunc
	codes    *limiter.Codes

	sendsByIP, guessesByIP, budget *limiter.Limiter
}

func newApp(pool *redis.Pool, cfg config) (http.Handler, error) {
	a := &app{config: cfg, sessions: sessions{pool, cfg.https}, clientIP: httplimit.ByIP(cfg.proxies...)}
	var errs [4]error
	// By default each phone gets 1 message a minute, 5 an hour and 10 a day,
	// and 20 wrong guesses a day.
	a.codes, errs[0] = limiter.NewCodes(pool, "login", limiter.CodesConfig{Secrets: [][]byte{cfg.secret}, TTL: codeLife})
	a.sendsByIP, errs[1] = limiter.New(pool, "login-sends", limiter.Policy{limiter.Sliding(10, time.Hour), limiter.Sliding(30, 24*time.Hour)})
	a.guessesByIP, errs[2] = limiter.New(pool, "login-guesses", limiter.Policy{limiter.Sliding(15, time.Hour)})
	a.budget, errs[3] = limiter.New(pool, "login-budget", limiter.Policy{limiter.Daily(1000, time.UTC)})

	mux := http.NewServeMux()
	mux.Handle("GET /static/", http.FileServerFS(static))
	mux.Handle("GET /{$}", a.serve(func(v *visit) error { return v.show(http.StatusOK, "") }))
	mux.Handle("POST /send", a.serve(a.send))
	mux.Handle("POST /verify", a.serve(a.verify))
	mux.Handle("POST /back", a.serve(a.back))
	mux.Handle("POST /logout", a.serve(a.logout))
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, 4096)), errors.Join(errs[:]...)
}

// serve gives a handler the browser's session, and answers its errors.
func (a *app) serve(handle func(*visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{w: w, r: r, Countries: a.countries}
		var err error
		if v.ip, err = a.clientIP(r); err == nil {
			v.Session, err = a.sessions.load(w, r)
		}
		if err == nil {
			err = handle(v)
		}
		var refused *limiter.RefusedError
		if errors.As(err, &refused) {
			_ = v.refuse(refused.Result.RetryAfter, "Too many tries. Try again in %v.")
		} else if err != nil {
			slog.Error("login failed", "path", r.URL.Path, "err", err)
			_ = v.show(http.StatusServiceUnavailable, "Something went wrong. Try again in a moment.")
		}
	}
}

func (a *app) send(v *visit) error {
	if v.Session.SignedIn {
		return v.home()
	}
	v.Typed = v.r.PostFormValue("phone")
	to, err := phone.Normalize(v.Typed, a.countries[0], a.countries...)
	if err != nil {
		return v.show(http.StatusBadRequest, "That number will not do: "+strings.TrimPrefix(err.Error(), "phone: ")+".")
	}
	// Once the quota is charged the message goes out, even if the browser leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.r.Context()), 15*time.Second)
	defer cancel()
	code, err := a.codes.Issue(ctx, v.target(to), a.sendsByIP.For(v.ip), a.budget.For("all"))
	var refused *limiter.RefusedError
	if _, sent := v.Session.ResendAt[to]; sent && errors.As(err, &refused) {
		v.Session.Phone = to
		if err := a.sessions.save(ctx, v.Session, codeLife); err != nil {
			return err
		}
		return v.refuse(refused.Result.RetryAfter, "Enter the code we sent, or ask again in %v.")
	}
	if err != nil {
		return err
	}

	pending := session{token: v.Session.token, Phone: code.To, ResendAt: map[string]time.Time{}}
	maps.Copy(pending.ResendAt, v.Session.ResendAt)
	pending.ResendAt[code.To] = time.Now().Add(code.ResendAfter)
	if err := a.sessions.save(ctx, pending, codeLife); err != nil {
		return errors.Join(err, code.Refund(ctx))
	}
	err = a.deliver(ctx, code.To, fmt.Sprintf("%s is your sign-in code. Do not share it.", code.Digits()))
	if errors.Is(err, errRejected) {
		// Back to where the browser was, since an earlier message may be on its way.
		if err := errors.Join(code.Refund(ctx), a.sessions.save(ctx, v.Session, codeLife)); err != nil {
			return err
		}
		return v.show(http.StatusBadGateway, "The message could not be sent. Check the number and try again.")
	}
	if err != nil { // it may have gone, so there is no refund
		slog.Error("delivery is in doubt", "err", err)
		v.Session = pending
		return v.show(http.StatusBadGateway, "The message may be late. Enter the code if it arrives.")
	}
	return v.home()
}

func (a *app) verify(v *visit) error {
	if v.Session.SignedIn {
		return v.home()
	}
	err := limiter.ErrNoCode
	if v.Session.Phone != "" {
		err = a.codes.Verify(v.r.Context(), v.target(v.Session.Phone), v.r.PostFormValue("code"), a.guessesByIP.For(v.ip))
	}
	var wrong *limiter.WrongCodeError
	switch {
	case errors.As(err, &wrong) && wrong.AttemptsLeft > 0:
		return v.show(http.StatusBadRequest, fmt.Sprintf("Wrong code. Attempts left: %d.", wrong.AttemptsLeft))
	case wrong != nil:
		return v.show(http.StatusBadRequest, "Wrong code, and no attempts left. Ask for a new one.")
	case errors.Is(err, limiter.ErrNoCode):
		return v.show(http.StatusBadRequest, "That code is no longer good. Ask for a new one.")
	case errors.Is(err, limiter.ErrInvalid):
		return v.show(http.StatusBadRequest, "Enter the 6 digits, and nothing else.")
	case err != nil:
		return err
	}

	// A new token, so that one planted before the sign-in is worth nothing after it.
	signedIn := session{token: a.sessions.start(v.w), Phone: v.Session.Phone, SignedIn: true}
	if err := errors.Join(a.sessions.save(v.r.Context(), signedIn, sessionLife), a.sessions.end(v.r.Context(), v.Session)); err != nil {
		return err
	}
	return v.home()
}

// back returns to the number form. The codes already sent stay good.
func (a *app) back(v *visit) error {
	if !v.Session.SignedIn && v.Session.Phone != "" {
		v.Session.Phone = ""
		if err := a.sessions.save(v.r.Context(), v.Session, codeLife); err != nil {
			return err
		}
	}
	return v.home()
}

func (a *app) logout(v *visit) error {
	if err := a.sessions.end(v.r.Context(), v.Session); err != nil {
		return err
	}
	a.sessions.start(v.w)
	return v.home()
}

// target binds a code to this browser: nobody else can use it or spend its attempts.
func (v *visit) target(to string) limiter.Target {
	return limiter.Target{To: to, Purpose: "login", Session: v.Session.token}
}
