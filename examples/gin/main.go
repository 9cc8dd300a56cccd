// Command gin sends and checks SMS codes behind two Gin routes: 10 a day and 1 a
// minute for each number. README.zh-CN.md explains it. It is a module of its own, so
// that importers of limiter do not inherit Gin.
//
//	REDIS_URL=redis://127.0.0.1:6379 CODE_SECRET=$(openssl rand -base64 32) go -C examples/gin run .
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	_ "time/tzdata" // the host may have no zone files

	"github.com/gin-gonic/gin"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/phone"
)

// A sender delivers a code. It returns errNotSent only if the message certainly was not sent.
type sender func(ctx context.Context, to, digits string) error

var errNotSent = errors.New("the message was not sent")

type service struct {
	codes                  *limiter.Codes
	sendsByIP, guessesByIP *limiter.Limiter
	attempts               *limiter.Limiter // calls of the provider for each number, which no refund gives back
	deliver                sender
	clientIP               httplimit.KeyFunc
}

func newRouter(pool limiter.Pool, secret []byte, deliver sender, proxies ...netip.Prefix) (*gin.Engine, error) {
	shanghai, err := time.LoadLocation("Asia/Shanghai")
	if err != nil {
		return nil, err
	}
	s := service{deliver: deliver, clientIP: httplimit.ByIP(proxies...)}
	var errs [4]error
	s.codes, errs[0] = limiter.NewCodes(pool, "login", limiter.CodesConfig{
		Secrets: [][]byte{secret},
		Sends:   limiter.Policy{limiter.Daily(10, shanghai), limiter.Cooldown(time.Minute)},
	}, limiter.WithNormalizer(phone.Normalizer("CN", "CN")))
	s.sendsByIP, errs[1] = limiter.New(pool, "login-sends", limiter.Policy{limiter.Sliding(30, time.Hour)})
	s.guessesByIP, errs[2] = limiter.New(pool, "login-guesses", limiter.Policy{limiter.Sliding(30, time.Hour)})
	s.attempts, errs[3] = limiter.New(pool, "sms-attempts", limiter.Policy{limiter.Sliding(20, time.Hour)})

	router := gin.Default()
	router.POST("/sms/send", s.identify, s.send)
	router.POST("/sms/verify", s.identify, s.verify)
	return router, errors.Join(errs[:]...)
}

// identify finds the client's IP address, and its session, so that a code works only in the browser that asked for it.
func (s service) identify(c *gin.Context) {
	ip, err := s.clientIP(c.Request)
	if err != nil { // it says how to name a reverse proxy
		c.AbortWithStatusJSON(http.StatusInternalServerError, gin.H{"error": err.Error()})
		return
	}
	session, _ := c.Cookie("session")
	if session == "" {
		session = rand.Text()
		// Over HTTPS, add Secure: true.
		http.SetCookie(c.Writer, &http.Cookie{Name: "session", Value: session, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
	}
	c.Set("ip", ip)
	c.Set("session", session)
}

func targetOf(c *gin.Context) limiter.Target {
	return limiter.Target{To: c.PostForm("phone"), Purpose: "login", Session: c.GetString("session")}
}

func (s service) send(c *gin.Context) {
	// Once the quota is charged the message goes out, even if the client leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Request.Context()), 10*time.Second)
	defer cancel()
	code, err := s.codes.Issue(ctx, targetOf(c), s.sendsByIP.For(c.GetString("ip")))
	if err == nil {
		err = s.attempt(ctx, code)
	}
	if errors.Is(err, errNotSent) { // after a timeout the message may have gone, so there is no refund
		err = errors.Join(err, code.Refund(ctx))
	}
	answer(c, err)
}

func (s service) attempt(ctx context.Context, code limiter.Code) error {
	if res, err := s.attempts.Allow(ctx, code.To); !res.Allowed {
		return errors.Join(errNotSent, err)
	}
	return s.deliver(ctx, code.To, code.Digits())
}

func (s service) verify(c *gin.Context) {
	err := s.codes.Verify(c.Request.Context(), targetOf(c), c.PostForm("code"), s.guessesByIP.For(c.GetString("ip")))
	answer(c, err) // sign the user in only if err is nil
}

func answer(c *gin.Context, err error) {
	var refused *limiter.RefusedError
	var wrong *limiter.WrongCodeError
	switch {
	case err == nil:
		c.JSON(http.StatusOK, gin.H{"ok": true})
	case errors.As(err, &refused):
		httplimit.SetHeaders(c.Writer.Header(), refused.Result)
		c.JSON(http.StatusTooManyRequests, gin.H{"error": "try_later"})
	case errors.As(err, &wrong):
		c.JSON(http.StatusBadRequest, gin.H{"error": "wrong_code", "attempts_left": wrong.AttemptsLeft})
	case errors.Is(err, limiter.ErrNoCode):
		c.JSON(http.StatusBadRequest, gin.H{"error": "no_code"})
	case errors.Is(err, limiter.ErrInvalid):
		c.JSON(http.StatusBadRequest, gin.H{"error": "bad_input"})
	default:
		log.Print(err)
		c.JSON(http.StatusServiceUnavailable, gin.H{"error": "unavailable"})
	}
}

func main() {
	var proxies []netip.Prefix
	flag.Func("proxy", "the `network` of a trusted reverse proxy, such as 127.0.0.1/32 or 10.0.0.0/8; may be repeated", func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		proxies = append(proxies, prefix)
		return err
	})
	flag.Parse()
	pool, err := limiter.NewPool(os.Getenv("REDIS_URL")) // or the *redis.Pool that you have
	if err != nil {
		log.Fatal(err)
	}
	secret := []byte(strings.TrimSpace(os.Getenv("CODE_SECRET")))
	router, err := newRouter(pool, secret, func(_ context.Context, to, digits string) error {
		fmt.Println("SMS to", to+":", digits) // a real provider must not log the digits
		return nil
	}, proxies...)
	if err != nil {
		log.Fatal(err)
	}
	serve(&http.Server{Addr: "127.0.0.1:8080", Handler: router, ReadTimeout: 10 * time.Second}, pool)
}

// serve runs until SIGTERM or Ctrl-C. Then it waits for the requests in progress, and for their refunds.
func serve(server *http.Server, pool limiter.Pool) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	go func() {
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			log.Fatal(err)
		}
	}()
	<-signals
	draining, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	flushing, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	if err := errors.Join(server.Shutdown(draining), limiter.Flush(flushing, pool)); err != nil {
		log.Print(err)
	}
}
