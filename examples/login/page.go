package main

import (
	"embed"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"time"
)

var (
	//go:embed static
	static embed.FS
	//go:embed page.html
	pageHTML string

	page = template.Must(template.New("page").Parse(pageHTML))
)

// A visit is one request. Its exported fields are what the page shows.
type visit struct {
	w  http.ResponseWriter
	r  *http.Request
	ip string

	Session   session
	Countries []string
	Typed     string
	Problem   string
}

// ResendIn returns the seconds until another message may be sent.
func (v *visit) ResendIn() int { return seconds(time.Until(v.Session.ResendAt[v.Session.Phone])) }

func seconds(d time.Duration) int { return int((max(d, 0) + time.Second - 1) / time.Second) }

// refuse says when to come back, but not which limit was met.
func (v *visit) refuse(wait time.Duration, format string) error {
	v.w.Header().Set("Retry-After", fmt.Sprint(seconds(wait)))
	return v.show(http.StatusTooManyRequests, fmt.Sprintf(format, time.Duration(seconds(wait))*time.Second))
}

// show answers with the page. Like home, it ends a handler with no error.
func (v *visit) show(status int, problem string) error {
	h := v.w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", "default-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'")
	h.Set("Cache-Control", "no-store")
	v.w.WriteHeader(status)
	v.Problem = problem
	if err := page.Execute(v.w, v); err != nil {
		slog.Error("the page was cut short", "err", err)
	}
	return nil
}

// home sends the browser to the page, so that reloading posts nothing.
func (v *visit) home() error {
	http.Redirect(v.w, v.r, "/", http.StatusSeeOther)
	return nil
}
