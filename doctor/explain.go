package doctor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/limiter/limiter/internal/batch"
	"github.com/limiter/limiter/internal/driver"
)

var (
	// The wording differs between versions, and inside and outside a script.
	commandDenied = regexp.MustCompile(`no permissions to run the '([\w|]+)'|can't run this command`)
	keyDenied     = regexp.MustCompile(`[Nn]o permissions to access|can't access at least one of the keys`)

	badLogin  = regexp.MustCompile(`the password is missing or wrong`)
	noScripts = regexp.MustCompile(`(?i)unknown command .eval`)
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
	{badLogin,
		"Redis did not accept the login. Give the user and password as in redis://user:password@host, with special characters percent-encoded"},
	{regexp.MustCompile(`remote error: tls: `),
		"Redis did not accept the TLS connection. Give a valid client certificate in the client's tls.Config"},
	{regexp.MustCompile(`x509: `),
		"the server's TLS certificate is not trusted. Connect by a name that it has, and give its authority in tls.Config.RootCAs"},
	{regexp.MustCompile(`(?i)tls: |TLS handshake`),
		"the TLS handshake failed. If this port does not use TLS, write redis:// and not rediss://"},
	{regexp.MustCompile(`DB index|SELECT is not allowed`), "the server has no such database. Correct the number at the end of the URL"},
	{regexp.MustCompile(`needs package cluster`), "the pool leads to one node of a Cluster. Make it with cluster.NewPool, or from a go-redis ClusterClient"},
	{regexp.MustCompile(`(?i)unknown command .sentinel`),
		"an address that was given for a Sentinel is not a Sentinel. Give the Sentinels' own, whose port is often 26379, or use limiter.NewPool for a single server"},
	{regexp.MustCompile(`cluster support disabled`),
		"the server is not part of a Cluster. Use limiter.NewPool, or a go-redis Client"},
	{regexp.MustCompile(`(?i)unknown command .cluster`),
		"the server is not part of a Cluster. If it is a Sentinel, use sentinel.NewPool or a go-redis FailoverClient, and otherwise limiter.NewPool"},
	{regexp.MustCompile(`(?i)unknown command .select`),
		"the server has no databases. If it is a Sentinel, use sentinel.NewPool or a go-redis FailoverClient, and otherwise remove the number at the end of the URL"},
	{regexp.MustCompile(`\bOOM `), "Redis is out of memory. Raise its maxmemory, or free some"},
	{regexp.MustCompile(`\b(READONLY|MASTERDOWN) `), "the server is a replica. Use the master's address, or package sentinel"},
	{regexp.MustCompile(`\b(LOADING|BUSY|CLUSTERDOWN|MISCONF|NOREPLICAS) |max number of clients|max concurrent connections`), "Redis is not serving now. See its log, and check again"},
	{regexp.MustCompile(`\bDENIED `), "Redis is in protected mode. Give it a password"},
	{regexp.MustCompile(`\bpool (is full|exhausted)`), "the pool has no free connection. Make it larger, or give the limiters a pool of their own"},
	{regexp.MustCompile(`closed pool|is closed`), "the pool is closed. Keep it open for as long as limiters use it"},
}

// advise says what err means, and how to fix it.
func (p *prober) advise(ctx context.Context, at place, err error) string {
	text := err.Error()
	switch {
	case errors.Is(err, driver.ErrPanicked):
		return "your own code panicked. Look in the pool, and in any hook, dialer or credentials provider"
	case errors.Is(err, driver.ErrUnknownMaster):
		return "the Sentinels do not know the master's name. Give the name in their line \"sentinel monitor\", with its letter case"
	case errors.Is(err, driver.ErrAskingSentinels) && badLogin.MatchString(text):
		return "a Sentinel did not accept the login. Give the Sentinel's password in its own URL, or as the SentinelPassword of go-redis"
	case p.driver.Router == nil && noScripts.MatchString(text) && p.isSentinel(ctx):
		return "the server is a Sentinel, which holds no data. Use sentinel.NewPool, or a go-redis FailoverClient"
	}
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
	return p.adviseOnNetwork(at, err)
}

// adviseOnNetwork is advise for an error in which no server has given a known reason.
func (p *prober) adviseOnNetwork(at place, err error) string {
	fault := driver.FaultOf(err)
	unreachable := fault == driver.NotServing || fault == driver.DialTimedOut || errors.Is(err, batch.ErrOutage)
	switch {
	case fault == driver.ShardDown:
		return "the proxy cannot reach one of its shards, or that shard is not serving. Check their addresses, and their logs"
	case driver.HungUp(err):
		return "the server closed the connection. If it expects TLS, write rediss://, and give a client certificate if it asks for one. " +
			"twemproxy does this to commands that it does not know, such as SELECT and the HELLO of go-redis"
	case unreachable && at.announced:
		return "cannot connect to this address, which the Cluster or a Sentinel has announced. Check that its server is running. " +
			"Behind NAT or in a container, announce an address that can be reached from here, with cluster-announce-ip, or replica-announce-ip and the line \"sentinel monitor\""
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
	at := p.placeOf(ctx, subject)
	err = fmt.Errorf("%s. The cause: %w", p.advise(ctx, at, err), err)
	if at.addr == "" {
		return err
	}
	return fmt.Errorf("%s: %w", at.addr, err)
}

// at puts the name of the subject's node before err, if the driver has several.
func (p *prober) at(subject string, err error) error {
	if node := p.node(subject); node != "" {
		return fmt.Errorf("%s: %w", node, err)
	}
	return err
}
