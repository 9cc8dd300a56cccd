package main

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
)

func (g *gateway) httpHandler(adminPassword string) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(gin.Recovery())

	limit := httplimit.MiddlewareAll(func(r *http.Request) ([]limiter.Request, error) {
		return callFrom(r.Context()).limits(), nil
	}, httplimit.WithRefusal(refuse), httplimit.WithError(failToDecide))
	router.POST("/v1/complete", g.authenticate, ginMiddleware(limit), complete)
	router.GET("/v1/usage", g.usage)

	admin := router.Group("/admin", gin.BasicAuth(gin.Accounts{"admin": adminPassword}))
	admin.PUT("/blocks/:tenant", g.adminHandler(block))
	admin.DELETE("/blocks/:tenant", g.adminHandler(unblock))
	return router
}

// ginMiddleware adapts net/http middleware. The later handlers run inside it,
// so slots are held until they return.
func ginMiddleware(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		admitted := false
		middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			admitted = true
			c.Request = r
			c.Next()
		})).ServeHTTP(c.Writer, c.Request)
		if !admitted {
			c.Abort() // gin would otherwise run the later handlers
		}
	}
}

func (g *gateway) authenticate(c *gin.Context) {
	call, err := g.newCall(c.GetHeader)
	switch {
	case errors.Is(err, errUnknownKey):
		askForKey(c)
	case err != nil:
		fail(c, http.StatusBadRequest, err.Error())
	default:
		c.Request = c.Request.WithContext(withCall(c.Request.Context(), call))
	}
}

func askForKey(c *gin.Context) {
	c.Header("WWW-Authenticate", `ApiKey realm="gateway", header="X-API-Key"`)
	fail(c, http.StatusUnauthorized, errUnknownKey.Error())
}

func complete(c *gin.Context) {
	ctx := c.Request.Context()
	call := callFrom(ctx)
	res, _ := httplimit.ResultFrom(ctx)
	setTokenHeaders(c.Writer.Header(), res)
	call.run(ctx, res, func() {
		prompt, err := io.ReadAll(http.MaxBytesReader(c.Writer, c.Request.Body, 1<<20))
		if err != nil {
			fail(c, http.StatusBadRequest, "the prompt is incomplete, or over 1 MB")
			return
		}
		c.String(http.StatusOK, "%s\n", call.complete(string(prompt)))
	})
}

func refuse(w http.ResponseWriter, _ *http.Request, res limiter.Result) {
	setTokenHeaders(w.Header(), res)
	http.Error(w, refusalText(res), http.StatusTooManyRequests)
}

// setTokenHeaders describes the tightest rule on tokens, as the middleware's headers
// describe that on requests. The whole reservation counts as used.
func setTokenHeaders(h http.Header, res limiter.Result) {
	rules := slices.DeleteFunc(slices.Clone(res.Rules), func(s limiter.Status) bool { return s.Limiter != "tokens" || s.Shadow })
	if len(rules) == 0 {
		return
	}
	tightest := slices.MinFunc(rules, func(a, b limiter.Status) int {
		return cmp.Or(cmp.Compare(b.RetryAfter, a.RetryAfter), cmp.Compare(a.Remaining, b.Remaining))
	})
	usual := http.Header{}
	httplimit.SetHeaders(usual, limiter.Result{Allowed: true, Status: tightest})
	for name := range usual {
		h.Set(name+"-Tokens", usual.Get(name))
	}
}

func failToDecide(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case r.Context().Err() != nil: // the client has left
		w.WriteHeader(statusClientClosed)
	case errors.Is(err, limiter.ErrNever):
		http.Error(w, errAbovePlan.Error(), http.StatusTooManyRequests)
	case errors.Is(err, limiter.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, limiter.ErrUnavailable):
		http.Error(w, "the limits cannot be checked", http.StatusServiceUnavailable)
	default:
		http.Error(w, "the limits cannot be checked", http.StatusInternalServerError)
	}
}

// statusClientClosed is nginx's code. It keeps such requests out of the count of server errors.
const statusClientClosed = 499

func fail(c *gin.Context, status int, message string) {
	c.String(status, "%s\n", message)
	c.Abort()
}
