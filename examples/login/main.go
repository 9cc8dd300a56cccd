// Command login is a web page that signs people in with a code sent by SMS.
//
//	go run ./examples/login
//
// The stand-in provider prints each message in the terminal, and rejects
// numbers that end in 0000. It uses the Redis at $REDIS_URL, or else an
// embedded one. -h lists the flags.
//
// Redis holds no phone number: subjects are hashed, and each session is encrypted
// with its cookie. A browser keeps one device token, for the number that it last
// signed in with. limits.go has every limit, and signin.go the sign-in itself.
//
// To deploy it:
//   - Replace printMessage with your provider.
//   - Put your own traffic in pumping.go.
//   - Serve it behind HTTPS, and name that proxy with -proxy.
//   - Give every instance the same $LOGIN_SECRET, such as the output of
//     "openssl rand -base64 32". Never change it: that would start every limit
//     from zero.
//   - To rotate the secret of codes and device tokens, list the secrets in
//     $LOGIN_CODE_SECRETS, with commas between, as docs/securing-codes.md says.
//     Without that list, the one secret is $LOGIN_SECRET.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/doctor"
	"github.com/limiter/limiter/embedded"
)

func main() {
	cfg := config{deliver: printMessage}
	addr := flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	countries := flag.String("countries", "CN,US,GB", "the countries to send to; the first needs no + prefix")
	flag.StringVar(&cfg.reviewer, "reviewer", "", "a `number,code,last-day` that signs in with no SMS, such as +12015550123,246810,2027-01-31")
	flag.Func("proxy", "the `network` of a trusted reverse proxy, such as 127.0.0.1/32 or 10.0.0.0/8; may be repeated", func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		cfg.proxies = append(cfg.proxies, prefix)
		return err
	})
	flag.Parse()
	for country := range strings.SplitSeq(*countries, ",") {
		cfg.countries = append(cfg.countries, strings.ToUpper(strings.TrimSpace(country)))
	}
	if err := run(*addr, cfg); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, cfg config) (err error) {
	if cfg.secrets, err = readSecrets(os.Getenv("LOGIN_SECRET"), os.Getenv("LOGIN_CODE_SECRETS")); err != nil {
		return err
	}
	pool, stop, err := embedded.Connect(os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	defer stop()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	// Only a browser on this machine may use plain HTTP.
	cfg.https = len(cfg.proxies) > 0 || !listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	handler, err := newApp(pool, cfg)
	if err != nil {
		return err
	}
	if cfg.https {
		slog.Info("the cookies are Secure, so browsers must come through HTTPS")
	}
	// Start anyway: Redis may be down only for a moment.
	if err := doctor.Check(context.Background(), pool); err != nil {
		slog.Warn("Redis needs attention", "err", err)
	}
	slog.Info("the stand-in provider prints each message here, and rejects numbers that end in " + rejectedEnding)
	ctx, stopSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stopSignals()
	fmt.Printf("Open http://%s\n", listener.Addr())
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		stopSignals() // a second signal ends the process at once
		return shutDown(server, pool)
	}
}

// shutDown waits for the requests in progress, and for their refunds.
func shutDown(server *http.Server, pool limiter.Pool) error {
	draining, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	flushing, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	return errors.Join(server.Shutdown(draining), limiter.Flush(flushing, pool))
}

// readSecrets reads LOGIN_SECRET, and the list in LOGIN_CODE_SECRETS, which may be empty.
func readSecrets(secret, list string) (s secrets, err error) {
	if secret == "" {
		slog.Warn("no LOGIN_SECRET: using a random one, so codes and limits hold only in this process")
		secret = rand.Text() + rand.Text()
	}
	if s.subjects, err = readSecret("LOGIN_SECRET", secret); err != nil {
		return secrets{}, err
	}
	for _, text := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		if strings.TrimSpace(text) == "" {
			continue
		}
		entry, err := readSecret(fmt.Sprintf("secret %d of LOGIN_CODE_SECRETS", len(s.codes)+1), text)
		if err != nil {
			return secrets{}, err
		}
		s.codes = append(s.codes, entry)
	}
	if len(s.codes) == 0 {
		s.codes = [][]byte{s.subjects}
	}
	return s, nil
}

// readSecret ignores surrounding white space. A secret that is read from a file
// often ends in a newline on one host and not on another, and those hosts would
// then share neither codes nor limits.
func readSecret(name, text string) ([]byte, error) {
	text = strings.TrimSpace(text)
	if len(text) < 32 {
		return nil, fmt.Errorf("%s must have at least 32 bytes, not %d", name, len(text))
	}
	return []byte(text), nil
}

// errRejected is a provider's answer that a message was not sent, and never will be.
var errRejected = errors.New("the provider rejected the message")

const rejectedEnding = "0000"

// printMessage stands in for an SMS provider. A real one must not log the text.
func printMessage(_ context.Context, to, text string) error {
	if strings.HasSuffix(to, rejectedEnding) {
		return errRejected
	}
	fmt.Printf("SMS to %s: %s\n", to, text)
	return nil
}
