// Command login is a web page that signs people in with a code sent by SMS.
//
//	go run ./examples/login
//
// The stand-in provider prints each message in the terminal, and rejects
// numbers that end in 0000. It uses the Redis at $REDIS_URL, or else an
// embedded one.
//
// To deploy it, replace the provider, serve it behind HTTPS, name that proxy
// with -proxy, and give every instance the same $LOGIN_SECRET, such as the
// output of "openssl rand -base64 32".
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
	"strings"
	"time"

	"github.com/limiter/limiter/embedded"
)

func main() {
	cfg := config{secret: []byte(os.Getenv("LOGIN_SECRET")), deliver: printMessage}
	addr := flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	countries := flag.String("countries", "CN,US,GB", "the countries to send to; the first needs no + prefix")
	flag.Func("proxy", "the `network` of a trusted reverse proxy, such as 10.0.0.0/8; may be repeated", func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		cfg.proxies = append(cfg.proxies, prefix)
		return err
	})
	flag.Parse()
	cfg.countries = strings.Split(*countries, ",")
	log.Fatal(run(*addr, cfg))
}

func run(addr string, cfg config) error {
	if len(cfg.secret) == 0 {
		slog.Warn("no LOGIN_SECRET: using a random one, so a code works only on this process")
		cfg.secret = []byte(rand.Text() + rand.Text())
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
	if cfg.https {
		slog.Info("the cookie is Secure, so browsers must come through HTTPS")
	}
	handler, err := newApp(pool, cfg)
	if err != nil {
		return err
	}
	fmt.Printf("Open http://%s\n", listener.Addr())
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	return server.Serve(listener)
}

// errRejected is a provider's word that a message was not sent, and never will be.
var errRejected = errors.New("the provider rejected the message")

// printMessage stands in for an SMS provider. A real one must not log the text.
func printMessage(_ context.Context, to, text string) error {
	if strings.HasSuffix(to, "0000") {
		return errRejected
	}
	fmt.Printf("SMS to %s: %s\n", to, text)
	return nil
}
