package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/phone"
)

type config struct {
	secrets   secrets
	countries []string // sending anywhere invites SMS pumping
	reviewer  string   // "number,code,last day", or empty
	proxies   []netip.Prefix
	https     bool
	deliver   func(ctx context.Context, to, text string) error
}

type app struct {
	config
	normalize func(string) (string, error)
	clientIP  httplimit.KeyFunc
	limits    *limits
	sessions  sessions
	// The device cookie outlasts the session. It signs nobody in: it gives this
	// browser sends and guesses for its number that a stranger cannot spend.
	sessionCookie, deviceCookie cookie
}

func newApp(pool *redis.Pool, cfg config) (_ http.Handler, err error) {
	a := &app{
		config: cfg, clientIP: httplimit.ByIP(cfg.proxies...), sessions: sessions{pool},
		sessionCookie: newCookie("session", 0, cfg.https), deviceCookie: newCookie("device", deviceTokenLife, cfg.https),
	}
	if a.normalize, err = phone.NewNormalizer(cfg.countries[0], cfg.countries...); err != nil {
		return nil, fmt.Errorf("-countries: %w", err)
	}
	reviewer, err := a.readReviewer()
	if err != nil {
		return nil, fmt.Errorf("-reviewer: %w", err)
	}
	if a.limits, err = newLimits(pool, cfg.secrets, reviewer); err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /static/page.js", http.FileServerFS(static))
	mux.Handle("GET /static/style.css", http.FileServerFS(static))
	mux.Handle("GET /{$}", a.serve(a.home, unavailablePage))
	mux.Handle("POST /send", a.serve(a.send, numberPage))
	mux.Handle("POST /verify", a.serve(a.verify, codePage))
	mux.Handle("POST /back", a.serve(a.back, numberPage))
	mux.HandleFunc("POST /logout", a.logout)
	for _, path := range []string{"/send", "/verify", "/back", "/logout"} {
		mux.HandleFunc(path, onlyForForms)
	}
	mux.HandleFunc("/", notFound)
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, 4096)), nil
}

var errReviewer = errors.New("it must be a number, 6 digits and a last day such as 2027-01-31, with commas between")

// readReviewer gives an app store's reviewer a fixed code, until the end of
// the last day in UTC. Its errors quote neither the number nor the code.
func (a *app) readReviewer() (reviewer, error) {
	if a.reviewer == "" {
		return reviewer{}, nil
	}
	fields := strings.Split(a.reviewer, ",")
	if len(fields) != 3 {
		return reviewer{}, errReviewer
	}
	number, err := a.normalize(fields[0])
	if err != nil {
		return reviewer{}, err
	}
	digits := strings.TrimSpace(fields[1])
	lastDay, err := time.Parse(time.DateOnly, strings.TrimSpace(fields[2]))
	if err != nil || len(digits) != 6 || strings.Trim(digits, "0123456789") != "" {
		return reviewer{}, errReviewer
	}
	return reviewer{number: number, digits: digits, until: lastDay.AddDate(0, 0, 1)}, nil
}

// serve gives a handler the browser's session. If either fails, it shows the
// page named by retry, so that the person can try the same step again.
func (a *app) serve(handle func(*visit) error, retry string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ip, err := a.clientIP(r)
		if err != nil { // trying again would not help, and the text says what does
			slog.Error("name your reverse proxy with -proxy", "err", err)
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		tooLong := errors.As(r.ParseForm(), new(*http.MaxBytesError))
		v := &visit{w: w, r: r, ip: ip, tooLong: tooLong, Countries: a.countries, Phone: r.PostFormValue("phone")}
		err = a.identify(v)
		if err == nil {
			err = handle(v)
		}
		if err != nil {
			slog.Error("login failed", "path", r.URL.Path, "err", err)
			_ = v.show(retry, http.StatusServiceUnavailable, "Something went wrong. Try again in a moment.")
		}
	}
}

// identify fills in the visit's session.
func (a *app) identify(v *visit) (err error) {
	if token := a.sessionCookie.get(v.r); token != "" {
		v.session, err = a.sessions.load(v.r.Context(), token)
		return err
	}
	v.session = newSession(rand.Text())
	a.sessionCookie.set(v.w, v.session.token)
	return nil
}

func (a *app) caller(v *visit, number string) caller {
	return caller{
		target: limiter.Target{To: number, Purpose: "login", Session: v.session.ID},
		ip:     v.ip, deviceToken: a.deviceCookie.get(v.r),
	}
}
