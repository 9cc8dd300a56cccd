package browser

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/integration/internal/harness"
	"github.com/limiter/limiter/internal/redistest"
)

// A loginSite is a running examples/login.
type loginSite struct {
	t        *testing.T
	url      string
	terminal *bufio.Scanner
}

func startLogin(t *testing.T, env []string, flags ...string) *loginSite {
	if testing.Short() {
		t.Skip("starts a browser")
	}
	binary := filepath.Join(t.TempDir(), "login")
	harness.Run(t, "../..", nil, "go", "build", "-o", binary, "./examples/login")
	cmd := exec.Command(binary, append(flags, "-addr", "127.0.0.1:0")...)
	cmd.Env, cmd.Stderr = append([]string{}, env...), t.Output()
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	harness.Start(t, cmd)
	s := &loginSite{t: t, terminal: bufio.NewScanner(out)}
	s.url = s.read(`http://\S+`)
	return s
}

// startLoginOnRedis starts the example behind a proxy, on a real Redis whose
// clock the test moves.
func startLoginOnRedis(t *testing.T) (*loginSite, *redistest.Server, *redistest.Frozen) {
	server := redistest.Start(t)
	clock := server.Freeze(time.Date(2026, 1, 15, 0, 0, 0, 0, time.UTC))
	env := []string{"REDIS_URL=" + servePool(t, clock.Pool()), "LOGIN_SECRET=" + strings.Repeat("s", 32) + "\n"}
	return startLogin(t, env, "-proxy", "127.0.0.1/32", "-countries", "cn, gb"), server, clock
}

// read returns what matches in the next line that the example prints.
func (s *loginSite) read(pattern string) string {
	require.True(s.t, s.terminal.Scan())
	return regexp.MustCompile(pattern).FindString(s.terminal.Text())
}

func (s *loginSite) nextCode() string { return s.read(`\b\d{6}\b`) }

// from returns the URL of a TLS proxy that forwards requests as from ip. It
// passes each response to hook, if that is not nil.
func (s *loginSite) from(ip string, hook func(*http.Response) error) string {
	proxy := s.reverseProxy()
	proxy.ModifyResponse = hook
	return s.serveTLS(func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = net.JoinHostPort(ip, "50000")
		proxy.ServeHTTP(w, r)
	}).URL
}

// reverseProxy appends the client's address to X-Forwarded-For, as nginx is usually told to.
func (s *loginSite) reverseProxy() *httputil.ReverseProxy {
	target, err := url.Parse(s.url)
	require.NoError(s.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	return proxy
}

func (s *loginSite) serveTLS(handler http.HandlerFunc) *httptest.Server {
	front := httptest.NewUnstartedServer(handler)
	front.Config.ErrorLog = log.New(io.Discard, "", 0) // a browser drops the connections that it has opened in advance
	front.StartTLS()
	s.t.Cleanup(front.Close)
	return front
}

// servePool returns a Redis URL whose commands go through pool, so that another
// process can use a frozen clock.
func servePool(t *testing.T, pool *redis.Pool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(client net.Conn) {
		commands, server := redis.NewConn(client, 0, 0), pool.Get()
		defer commands.Close()
		defer server.Close()
		for {
			words, err := redis.Strings(commands.Receive()) // a command has the form of a reply
			if err != nil {
				return
			}
			reply, err := server.Do(words[0], redis.Args{}.AddFlat(words[1:])...)
			if err != nil {
				reply = err
			}
			fmt.Fprintf(client, "%s", encodeReply(reply))
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	return "redis://" + listener.Addr().String()
}

func encodeReply(reply any) string {
	switch reply := reply.(type) {
	case error:
		return fmt.Sprintf("-%s\r\n", reply)
	case string:
		return fmt.Sprintf("+%s\r\n", reply)
	case int64:
		return fmt.Sprintf(":%d\r\n", reply)
	case []byte:
		return fmt.Sprintf("$%d\r\n%s\r\n", len(reply), reply)
	case []any:
		text := fmt.Sprintf("*%d\r\n", len(reply))
		for _, item := range reply {
			text += encodeReply(item)
		}
		return text
	}
	return "$-1\r\n"
}

// recordCommands starts MONITOR, and returns a function that gives all that it has shown.
func recordCommands(t *testing.T, server *redistest.Server) func() string {
	conn, err := redis.Dial("tcp", server.Addr, redis.DialReadTimeout(harness.Patience))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = conn.Do("MONITOR")
	require.NoError(t, err)
	return func() string {
		const last = "the last command"
		server.Do("ECHO", last)
		var shown strings.Builder
		for line := ""; !strings.Contains(line, last); shown.WriteString(line + "\n") {
			line, err = redis.String(conn.Receive())
			require.NoError(t, err)
		}
		return shown.String()
	}
}
