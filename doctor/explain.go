package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/driver"
)

var (
	// The wording differs between versions, and inside and outside a script.
	commandDenied = regexp.MustCompile(`no permissions to run the '([\w|]+)'|can't run this command`)
	keyDenied     = regexp.MustCompile(`[Nn]o permissions to access|can't access at least one of the keys`)
)

// grant says which permissions to add.
func grant(commands ...string) string {
	text := fmt.Sprintf("the Redis user lacks a permission. Run ACL SETUSER <user> +%s", strings.Join(commands, " +"))
	if slices.ContainsFunc(commands, func(command string) bool { return command[0] == 'z' }) {
		text += " (only Concurrent uses the commands that begin with z)"
	}
	return text
}

// fixes has the advice for each kind of error. The first match counts.
var fixes = []struct {
	symptom *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`the password is missing or wrong`),
		"Redis did not accept the login. Give the user and password as in redis://user:password@host, with special characters percent-encoded"},
	{regexp.MustCompile(`remote error: tls: `),
		"Redis did not accept the TLS connection. Give a valid client certificate in the client's tls.Config"},
	{regexp.MustCompile(`x509: `),
		"the server's TLS certificate is not trusted. Connect by a name that it has, and give its authority in tls.Config.RootCAs"},
	{regexp.MustCompile(`(?i)tls: |TLS handshake`),
		"the TLS handshake failed. If this port does not use TLS, write redis:// and not rediss://"},
	{regexp.MustCompile(`DB index|SELECT is not allowed`), "the server has no such database. Correct the number at the end of the URL"},
	{regexp.MustCompile(`needs package cluster`), "the pool leads to one node of a Cluster. Make it with cluster.NewPool, or from a go-redis ClusterClient"},
	{regexp.MustCompile(`\bOOM `), "Redis is out of memory. Raise its maxmemory, or free some"},
	{regexp.MustCompile(`\b(READONLY|MASTERDOWN) `), "the server is a replica. Use the master's address, or package sentinel"},
	{regexp.MustCompile(`\b(LOADING|BUSY|CLUSTERDOWN|MISCONF|NOREPLICAS) |max number of clients|max concurrent connections`), "Redis is not serving now. See its log, and check again"},
	{regexp.MustCompile(`\bDENIED `), "Redis is in protected mode. Give it a password"},
	{regexp.MustCompile(`\bpool (is full|exhausted)`), "the pool has no free connection. Make it larger, or give the limiters a pool of their own"},
	{regexp.MustCompile(`closed pool|is closed`), "the pool is closed. Keep it open for as long as limiters use it"},
}

// advise says what err means, and how to fix it.
func (p *prober) advise(err error) string {
	if errors.Is(err, driver.ErrPanicked) {
		return "your own code panicked. Look in the pool, and in any hook, dialer or credentials provider"
	}
	text := err.Error()
	if denied := commandDenied.FindStringSubmatch(text); denied != nil && denied[1] != "" {
		return grant(denied[1])
	}
	if keyDenied.MatchString(text) {
		return fmt.Sprintf("the Redis user lacks the permission for these keys. Run ACL SETUSER <user> ~%s:*, or use WithPrefix", p.prefix)
	}
	for _, fix := range fixes {
		if fix.symptom.MatchString(text) {
			return fix.advice
		}
	}
	switch fault := driver.FaultOf(err); {
	case fault == driver.ShardDown:
		return "the proxy cannot reach one of its shards. Check their addresses, and that they are running"
	case driver.HungUp(err):
		return "the server closed the connection. If it expects TLS, write rediss://, and give a client certificate if it asks for one. " +
			"twemproxy does this to commands that it does not know, such as SELECT and the HELLO of go-redis"
	case fault == driver.NotServing || fault == driver.Rejected:
		return "cannot connect. Check the address, and that Redis is running and can be reached from here"
	case errors.Is(err, batch.ErrOutage):
		return "no Redis answers. Check the address, the firewall, and whether the port uses TLS (rediss://) or not (redis://)"
	case fault == driver.TimedOut || fault == driver.DialTimedOut:
		return fmt.Sprintf("Redis gave no answer within %v. Check the address and the server's load, or raise WithTimeout", p.timeout)
	}
	return "the server cannot run the script. Use Redis 6.2 or later, or Valkey, with EVAL enabled and no command renamed"
}

// explain adds advice to the error of a call about the subject, and the address that was tried.
func (p *prober) explain(ctx context.Context, subject string, err error) error {
	if errors.Is(err, driver.ErrNoConnections) {
		return err
	}
	err = fmt.Errorf("%s. The cause: %w", p.advise(err), err)
	if p.node(subject) == "" {
		if addr := p.address(ctx); addr != "" {
			return fmt.Errorf("%s: %w", addr, err)
		}
	}
	return p.at(subject, err)
}

// at puts the name of the subject's node before err, if the driver has several.
func (p *prober) at(subject string, err error) error {
	if node := p.node(subject); node != "" {
		return fmt.Errorf("%s: %w", node, err)
	}
	return err
}

// address returns where the pool connects to, or nothing if its dial function
// ignores the context. A pool does not tell its address, so this traces a dial.
func (p *prober) address(ctx context.Context) string {
	var last atomic.Value
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectStart: func(_, addr string) { last.Store(addr) }})
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	go func() {
		defer cancel()
		defer driver.Recover(new(error))
		_ = p.driver.Node("").Probe(ctx) // the caller already has the error
	}()
	<-ctx.Done()
	addr, _ := last.Load().(string)
	return addr
}
