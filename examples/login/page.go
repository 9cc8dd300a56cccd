package main

import (
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"strconv"
	"time"
)

var (
	//go:embed static
	static embed.FS
	//go:embed page.html
	pageHTML string

	pages = template.Must(template.New("").Funcs(template.FuncMap{"countryName": countryName, "readable": readable}).Parse(pageHTML))
)

// The templates in page.html.
const (
	numberPage      = "number"
	codePage        = "code"
	signedInPage    = "signed in"
	unavailablePage = "unavailable"
	notFoundPage    = "not found"
)

// A visit is one request. Its exported fields are what the page shows.
type visit struct {
	w       http.ResponseWriter
	r       *http.Request
	ip      string
	session session
	tooLong bool // the form was too large to read

	Countries []string
	Phone     string // as typed on the number page, and in E.164 form on the others
	URL       string // what a reload or the Back button fetches; "/" if empty
	Problem   string
	RetryIn   wait // until the problem is over; it can be the whole message

	// For the code page.
	Sent     sentCode
	Expired  bool
	ResendIn wait
}

// CodeMinutes returns how long a code lasts.
func (v *visit) CodeMinutes() int { return int(codeLife.Minutes()) }

// TooEarly reports whether the problem lasts as long as the resend button's wait.
func (v *visit) TooEarly() bool { return v.Problem == tooEarly }

const tooEarly = "It is too early for another message."

// show answers with a page. Like redirect, it ends a handler with no error.
func (v *visit) show(page string, status int, problem string) error {
	h := v.w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", "default-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'")
	h.Set("Cache-Control", "no-store")
	if status == http.StatusTooManyRequests {
		h.Set("Retry-After", strconv.Itoa(cmp.Or(v.RetryIn, v.ResendIn).Seconds()))
	}
	v.w.WriteHeader(status)
	v.Problem = problem
	if page == numberPage {
		v.URL = formURL
	}
	if err := pages.ExecuteTemplate(v.w, page, v); err != nil {
		slog.Error("the page was cut short", "err", err)
	}
	return nil
}

// redirect answers a form, so that reloading posts nothing.
func (v *visit) redirect(url string) error {
	http.Redirect(v.w, v.r, url, http.StatusSeeOther)
	return nil
}

// formURL always shows the number form, where "/" shows the step that the browser has reached.
const formURL = "/?form"

// codeURL returns the URL of a number's code page. It holds an index, since
// URLs end up in logs.
func (v *visit) codeURL(number string) string { return "/?n=" + strconv.Itoa(v.session.find(number)) }

// A wait is shown rounded up, so that trying again at that time succeeds.
// page.js counts it down in the same words.
type wait time.Duration

func (w wait) Seconds() int { return int((time.Duration(w) + time.Second - 1) / time.Second) }

func (w wait) String() string {
	switch minutes := (w.Seconds() + 59) / 60; {
	case w.Seconds() <= 90:
		return fmt.Sprintf("%d s", w.Seconds())
	case minutes < 120:
		return fmt.Sprintf("%d min", minutes)
	default:
		return fmt.Sprintf("%d h %d min", minutes/60, minutes%60)
	}
}
