package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	redigo "github.com/gomodule/redigo/redis"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/goredis"
	"github.com/limiter/limiter/httplimit"
	"github.com/limiter/limiter/memory"
)

const testPlans = `
replicas: 2
timeout: 20s
global: 1000/minute
plans:
  basic:
    requests: 100/minute
    tokens: 1000/24h
    calls: concurrent 2 lease 1m
tenants:
  ada: {plan: basic, key: ada-key}
  bob: {plan: basic, key: bob-key}
`

// plansWith returns testPlans with pairs of old and new text replaced.
func plansWith(oldNew ...string) []byte {
	return []byte(strings.NewReplacer(oldNew...).Replace(testPlans))
}

// A fixture is a gateway on loopback, whose Redis has a clock that stands still.
type fixture struct {
	client
	gateway *gateway
	redis   *embedded.Server
	metrics *metric.ManualReader
	grpc    *grpc.Server
}

func connect(t *testing.T, url string, plans []byte) (*gateway, *metric.ManualReader) {
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	rdb := redis.NewClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
	metrics := metric.NewManualReader()
	observe, err := newObserver(metric.NewMeterProvider(metric.WithReader(metrics)))
	require.NoError(t, err)
	g, err := newGateway(plans, goredis.NewPool(rdb), limiter.WithObserver(observe))
	require.NoError(t, err)
	return g, metrics
}

func start(t *testing.T, plans []byte, opts ...grpc.DialOption) *fixture {
	server, err := embedded.StartAt(time.Now())
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	g, metrics := connect(t, server.URL(), plans)

	web, rpc := httptest.NewServer(g.httpHandler("secret")), g.grpcServer()
	t.Cleanup(web.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.GracefulStop)
	return &fixture{dial(t, web.Listener.Addr().String(), listener.Addr().String(), opts...), g, server, metrics, rpc}
}

// tokensCharged returns what ada has used or reserved.
func tokensCharged(t *testing.T, g *gateway) int {
	res, err := g.byName["ada"].tokens.Peek(t.Context(), "ada")
	require.NoError(t, err)
	return res.Limit - res.Remaining
}

// counts returns how many operations the metrics show for a limiter, by op, outcome and degraded.
func (f *fixture) counts(name string) map[string]uint64 {
	var data metricdata.ResourceMetrics
	require.NoError(f.t, f.metrics.Collect(f.t.Context(), &data))
	counts := map[string]uint64{}
	for _, point := range data.ScopeMetrics[0].Metrics[0].Data.(metricdata.Histogram[float64]).DataPoints {
		get := func(key attribute.Key) any {
			value, _ := point.Attributes.Value(key)
			return value.AsInterface()
		}
		if get("limiter") == name {
			counts[fmt.Sprint(get("op"), " ", get("outcome"), " ", get("degraded"))] = point.Count
		}
	}
	return counts
}

func TestHTTPAndGRPCShareATenantsRequests(t *testing.T) {
	f := start(t, plansWith("100/minute", "3/minute"))
	first := f.post(10, "one two")
	assert.Equal(t, "ONE TWO\n", first.body)
	assert.Equal(t, "2", first.header.Get("X-RateLimit-Remaining"))
	reply, err := f.unary(10, "three")
	require.NoError(t, err)
	assert.Equal(t, "THREE", reply)
	require.NoError(t, f.mustChat(10, "four").end())

	f.redis.Advance(15 * time.Second)
	refused := f.post(10, "five")
	assert.Equal(t, []any{429, "Too Many Requests: refused by the requests limit (window)\n", "45"}, []any{refused.status, refused.body, refused.header.Get("Retry-After")})
	_, err = f.unary(10, "five")
	assert.Equal(t, 45*time.Second, retryDelay(t, err))
	_, err = f.chat(10, "five")
	assert.Equal(t, 45*time.Second, retryDelay(t, err))
	assert.Equal(t, 4, tokensCharged(t, f.gateway), "a refusal costs no tokens")
	assert.Equal(t, 200, f.as("bob-key").post(10, "six").status)

	counts := f.counts("tokens")
	assert.EqualValues(t, 4, counts["allow ok false"])
	assert.EqualValues(t, 4, counts["settle ok false"])
	assert.EqualValues(t, 3, counts["allow skipped false"])
	assert.EqualValues(t, 3, f.counts("requests")["allow refused_by_requests false"])
}

func TestTokensAreReservedAndThenSettled(t *testing.T) {
	f := start(t, plansWith())
	s := f.mustChat(900, "one two")
	assert.Equal(t, 900, tokensCharged(t, f.gateway))
	assert.Equal(t, 429, f.post(101, "three").status)
	reply, err := s.say("three")
	require.NoError(t, err)
	assert.Equal(t, "THREE", reply)
	require.NoError(t, s.end())
	assert.Equal(t, 3, tokensCharged(t, f.gateway))

	assert.Equal(t, "FOUR FIVE\n", f.post(2, "four five six").body)
	assert.Equal(t, 400, f.post(900, strings.Repeat("x", 1<<20+1)).status)
	assert.Equal(t, 5, tokensCharged(t, f.gateway))

	f.mustChat(900, "six").cancel()
	assert.Eventually(t, func() bool { return tokensCharged(t, f.gateway) == 6 }, time.Minute, 5*time.Millisecond)
}

func TestHTTPAndGRPCShareCallsInProgress(t *testing.T) {
	f := start(t, plansWith())
	s := f.mustChat(10, "one")
	finishPost := f.startPost("two")
	require.Eventually(t, func() bool { return tokensCharged(t, f.gateway) == 10+256 }, time.Minute, 5*time.Millisecond)

	assert.Equal(t, 429, f.post(10, "three").status)
	assert.Equal(t, "TWO\n", finishPost().body)
	other := f.mustChat(10, "three")
	_, err := f.unary(10, "four")
	assert.Equal(t, time.Minute, retryDelay(t, err))
	require.NoError(t, s.end())
	assert.Equal(t, 200, f.post(10, "four").status)
	require.NoError(t, other.end())
}

func TestATenantNeverSeesTheGlobalCap(t *testing.T) {
	f := start(t, plansWith("1000/minute", "1/hour"))
	assert.Equal(t, "100", f.as("bob-key").post(10, "one").header.Get("X-RateLimit-Limit"))
	refused := f.post(10, "two")
	assert.Equal(t, 429, refused.status)
	assert.Equal(t, "100", refused.header.Get("X-RateLimit-Remaining"))
	assert.Equal(t, "3600", refused.header.Get("Retry-After"))
}

func TestAnAdministratorBlocksATenant(t *testing.T) {
	f := start(t, plansWith())
	assert.Equal(t, 401, f.admin("wrong", http.MethodPut, "ada?for=10m"))
	assert.Equal(t, 404, f.admin("secret", http.MethodPut, "eve?for=10m"))
	for _, query := range []string{"", "?for=10", "?for=-1h", "?for=9601h"} {
		assert.Equal(t, 400, f.admin("secret", http.MethodPut, "ada"+query), query)
	}
	assert.Equal(t, 200, f.post(10, "one").status)

	assert.Equal(t, 204, f.admin("secret", http.MethodPut, "ada?for=10m"))
	assert.Equal(t, "600", f.post(10, "two").header.Get("Retry-After"))
	_, err := f.unary(10, "two")
	assert.Equal(t, 10*time.Minute, retryDelay(t, err))
	assert.Equal(t, 200, f.as("bob-key").post(10, "two").status)

	assert.Equal(t, 204, f.admin("secret", http.MethodDelete, "ada"))
	assert.Equal(t, 200, f.post(10, "two").status)
}

func TestABadCallIsRejectedAndNotCharged(t *testing.T) {
	f := start(t, plansWith())
	for _, c := range []struct {
		key       string
		maxTokens int
		status    int
		code      codes.Code
	}{
		{"", 10, 401, codes.Unauthenticated},
		{"eve-key", 10, 401, codes.Unauthenticated},
		{"ada-key", 0, 400, codes.InvalidArgument},
		{"ada-key", 1001, 429, codes.ResourceExhausted},
	} {
		assert.Equal(t, c.status, f.as(c.key).post(c.maxTokens, "one").status)
		_, err := f.as(c.key).unary(c.maxTokens, "one")
		assert.Equal(t, c.code, status.Code(err))
	}
	assert.Equal(t, "99", f.post(10, "one").header.Get("X-RateLimit-Remaining"))
}

func TestEveryCallFailsClosedWhileRedisIsDown(t *testing.T) {
	f := start(t, plansWith())
	require.NoError(t, f.redis.Close())
	assert.Equal(t, 503, f.post(10, "one").status)
	_, err := f.unary(10, "one")
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, 503, f.usage().status)
	assert.Equal(t, 503, f.admin("secret", http.MethodPut, "ada?for=10m"))
	assert.Equal(t, map[string]uint64{"allow error false": 2, "usage error false": 1, "block error false": 1}, f.counts("requests"))
}

func TestARefusalForTokensNamesTheLimitAndHasItsHeaders(t *testing.T) {
	f := start(t, plansWith("1000/24h", "5000/minute and 1000/24h"))
	admitted := f.post(900, strings.Repeat("word ", 900))
	assert.Equal(t, "100", admitted.header.Get("X-RateLimit-Remaining-Tokens"))

	refused := f.post(101, "one")
	assert.Equal(t, "Too Many Requests: refused by the tokens limit (window)\n", refused.body)
	assert.Equal(t, "99", refused.header.Get("X-RateLimit-Remaining"))
	assert.Equal(t, "1000", refused.header.Get("X-RateLimit-Limit-Tokens"))
	assert.Equal(t, "100", refused.header.Get("X-RateLimit-Remaining-Tokens"))
	assert.NotEmpty(t, refused.header.Get("X-RateLimit-Reset-Tokens"))
	_, err := f.unary(101, "one")
	assert.ErrorContains(t, err, "tokens limit")
	assert.Contains(t, f.post(1001, "one").body, "limit on tokens")
}

func TestATenantSeesItsOwnUsage(t *testing.T) {
	f := start(t, plansWith())
	require.NoError(t, f.gateway.byName["ada"].tokens.Charge(t.Context(), "ada", 1460))
	var page struct {
		Tenant string
		Limits []ruleUsage
	}
	require.NoError(t, json.Unmarshal([]byte(f.usage().body), &page))
	require.Len(t, page.Limits, 3)
	tokens := page.Limits[1]
	assert.Equal(t, ruleUsage{Name: "tokens", Rule: "window", Limit: 1000, Used: 1460, ResetsAt: tokens.ResetsAt}, tokens)
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), tokens.ResetsAt, time.Minute)
	assert.Zero(t, page.Limits[0].Used, "the page is not charged")
	assert.NotContains(t, f.as("bob-key").usage().body, "1460")
}

func TestAnUnknownKeyIsAskedForAnother(t *testing.T) {
	stranger := start(t, plansWith()).as("eve-key")
	for _, reply := range []response{stranger.post(10, "one"), stranger.usage()} {
		assert.Equal(t, 401, reply.status)
		assert.Contains(t, reply.header.Get("WWW-Authenticate"), "X-API-Key")
	}
}

func TestGinAbortsOnlyARequestThatIsRefused(t *testing.T) {
	l, err := limiter.New(memory.NewPool(), "test", limiter.Policy{limiter.Window(1, time.Hour)})
	require.NoError(t, err)
	var aborted []bool
	served := 0
	router := gin.New()
	router.GET("/", func(c *gin.Context) {
		c.Next()
		aborted = append(aborted, c.IsAborted())
	}, ginMiddleware(httplimit.Middleware(l, httplimit.ByIP())), func(*gin.Context) { served++ })
	for range 2 {
		router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	assert.Equal(t, []bool{false, true}, aborted)
	assert.Equal(t, 1, served)
}

// A flakyPool refuses connections while it is down.
type flakyPool struct {
	limiter.Pool
	down atomic.Bool
}

func (p *flakyPool) GetContext(ctx context.Context) (redigo.Conn, error) {
	if p.down.Load() {
		return nil, syscall.ECONNREFUSED
	}
	return p.Pool.GetContext(ctx)
}

func TestASettlementOutlastsAShortOutage(t *testing.T) {
	server, err := embedded.StartAt(time.Now())
	require.NoError(t, err)
	defer server.Close()
	synctest.Test(t, func(t *testing.T) {
		connections := &redigo.Pool{Dial: func() (redigo.Conn, error) {
			return redigo.DialURL(server.URL(), redigo.DialNetDial(dialWithNoDeadline))
		}}
		pool := &flakyPool{Pool: connections}
		g, err := newGateway(plansWith(), pool, limiter.WithObserver(func(context.Context, limiter.Event) {}))
		require.NoError(t, err)
		call, err := g.newCall(http.Header{"X-Api-Key": {"ada-key"}}.Get)
		require.NoError(t, err)
		res, err := limiter.AllowAll(t.Context(), call.limits()...)
		require.NoError(t, err)

		began := time.Now()
		call.run(t.Context(), res, func() {
			call.complete("one two")
			pool.down.Store(true)
		})
		assert.Less(t, time.Since(began), time.Second, "the client does not wait")
		time.AfterFunc(8*time.Second, func() { pool.down.Store(false) })
		require.NoError(t, g.flush())
		assert.Equal(t, 2, tokensCharged(t, g))
		time.Sleep(time.Minute) // lets idle workers end
	})
}

// A bubble's deadlines are in the year 2000, which has passed for a real socket.
type connWithNoDeadline struct{ net.Conn }

func (connWithNoDeadline) SetReadDeadline(time.Time) error { return nil }

func dialWithNoDeadline(network, addr string) (net.Conn, error) {
	conn, err := net.Dial(network, addr)
	return connWithNoDeadline{conn}, err
}

func TestDrainingCancelsAndSettlesACallThatDoesNotEnd(t *testing.T) {
	f := start(t, plansWith())
	f.mustChat(900, "one two")
	require.NoError(t, f.gateway.drain(new(http.Server), f.grpc, time.Millisecond))
	assert.Equal(t, 2, tokensCharged(t, f.gateway))
}

// onFailure is a stats.Handler that is called when an attempt at an RPC fails.
type onFailure func()

func (f onFailure) HandleRPC(_ context.Context, s stats.RPCStats) {
	if end, ok := s.(*stats.End); ok && end.Error != nil {
		f()
	}
}
func (onFailure) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (onFailure) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (onFailure) HandleConn(context.Context, stats.ConnStats)                       {}

func TestGRPCsOwnRetryWaitsAsTold(t *testing.T) {
	const wait = 300 * time.Millisecond
	// Left to its own backoff, the client would retry too early, or after its deadline.
	for _, backoff := range []string{"0.001s", "3600s"} {
		var f *fixture
		var failures atomic.Int64
		f = start(t, plansWith("100/minute", "1/300ms"),
			grpc.WithDefaultServiceConfig(fmt.Sprintf(`{"methodConfig": [{"name": [{}], "retryPolicy": {
				"maxAttempts": 5, "initialBackoff": %q, "maxBackoff": %[1]q, "backoffMultiplier": 1,
				"retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`, backoff)),
			grpc.WithStatsHandler(onFailure(func() {
				failures.Add(1)
				f.redis.Advance(wait)
			})))
		require.Equal(t, 200, f.post(10, "one").status)

		began := time.Now()
		_, err := f.unary(10, "two")
		require.NoError(t, err)
		assert.GreaterOrEqual(t, time.Since(began), wait)
		require.NoError(t, f.mustChat(10, "three").end())
		assert.GreaterOrEqual(t, time.Since(began), 2*wait)
		assert.EqualValues(t, 2, failures.Swap(0))

		_, err = f.unary(1001, "more than the plan allows")
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.EqualValues(t, 1, failures.Load(), "no retry could help")
	}
}

func TestMistakesInThePlansAreNamedAtStartUp(t *testing.T) {
	load := func(plans []byte) error {
		_, err := newGateway(plans, memory.NewPool(), limiter.WithObserver(func(context.Context, limiter.Event) {}))
		return err
	}
	require.NoError(t, load(defaultPlans))
	for _, c := range []struct{ old, new, want string }{
		{"1000/24h", "1000/day", `plans.basic.tokens, line 8: policytext: "1000/day": a day is ambiguous`},
		{"1000/minute", "1000-M", "global, line 4"},
		{"100/minute", "[1, 2]", "plans.basic.requests, line 7"},
		{"100/minute", "blocklist", "plans.basic.requests, line 7"},
		{testPlans, "# nothing yet", "the file is empty"},
		{"tokens:", "token:", "field token not found"},
		{"tokens: 1000/24h", "", "plans.basic.tokens"},
		{"requests: 100/minute", "", "plans.basic.requests"},
		{"replicas: 2", "", "reading the plans: replicas"},
		{"timeout: 20s", "", "reading the plans: timeout"},
		{"plan: basic, key: bob", "plan: gold, key: bob", `no plan "gold"`},
		{"bob-key", "ada-key", "a key of its own"},
		{", key: bob-key", "", "a key of its own"},
	} {
		assert.ErrorContains(t, load(plansWith(c.old, c.new)), c.want)
	}
}
