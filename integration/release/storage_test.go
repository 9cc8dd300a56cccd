package release

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// subject has both characters that are escaped in a key.
const subject = "al}ce 100%"

// firstPolicies are those of the first release, and firstOps its operations on them.
// An operation that is listed twice is made twice as often.
var (
	firstPolicies = []string{"window", "cooldown", "calendar", "sliding", "shadow"}
	firstOps      = []string{"allow", "allow", "allow", "allow", "charge", "refund", "refund", "wait", "wait", "wait"}
)

func TestTheFirstReleaseRunsBesideTheWorkingTree(t *testing.T) {
	b := compileWorkers(t, First, "main.go")
	for _, policy := range firstPolicies {
		b.share(t, traffic{policies: []string{policy}, ops: firstOps})
	}
	// This release credits a bucket by another rule, which refundBuckets covers.
	b.share(t, traffic{policies: []string{"bucket"}, ops: firstOps, releaseKeepsCharges: true})
	b.share(t, traffic{policies: []string{"bucket", "fast bucket"}, ops: firstOps, releaseKeepsCharges: true})
	t.Run("bucket refunds", func(t *testing.T) { refundBuckets(t, b.start(t)) })
	b.eachWay(t, "codes", shareCodes)
	t.Run("the released ACL", func(t *testing.T) {
		useReleasedACL(t, First, b.current, slices.Concat(firstPolicies, []string{"bucket"}))
	})
}

func TestTheSecondReleaseRunsBesideTheWorkingTree(t *testing.T) {
	compileWorkers(t, Second, "main.go", "second.go").shareAllOfTheSecondRelease(t, Second)
}

func TestTheLatestReleaseRunsBesideTheWorkingTree(t *testing.T) {
	b := compileWorkers(t, Latest, "main.go", "second.go", "latest.go")
	b.shareAllOfTheSecondRelease(t, Latest)
	t.Run("prefetching", b.sharePrefetchedLimits)
	t.Run("resets", b.shareResets)
}

func (b binaries) shareAllOfTheSecondRelease(t *testing.T, commit string) {
	policies := slices.Concat(firstPolicies, []string{"bucket", "slots", "backoff", "blocks"})
	ops := slices.Concat(firstOps, []string{"settle", "release"})
	for _, policy := range policies {
		b.share(t, traffic{policies: []string{policy}, ops: ops})
	}
	b.share(t, traffic{policies: []string{"bucket", "fast bucket"}, ops: ops})
	b.share(t, traffic{policies: []string{"blocks"}, ops: slices.Concat(ops, []string{"block", "block", "unblock"})})
	b.share(t, traffic{policies: []string{"calendar", "slots"}, ops: ops, hashed: true})
	b.eachWay(t, "codes", shareCodes)
	b.eachWay(t, "hashed codes", func(t *testing.T, one, other worker, clock *redistest.Frozen) {
		shareCodes(t, hashing(one), hashing(other), clock)
	})
	b.eachWay(t, "device tokens", shareDeviceTokens)
	b.eachWay(t, "fixed codes", shareFixedCodes)
	t.Run("the released ACL", func(t *testing.T) { useReleasedACL(t, commit, b.current, policies) })
}

// eachWay runs a test twice: once with each version as the one that begins.
func (b binaries) eachWay(t *testing.T, name string, test func(t *testing.T, one, other worker, clock *redistest.Frozen)) {
	t.Run(name+" from the release", func(t *testing.T) {
		f := b.start(t)
		test(t, f.released, f.current, f.clock)
	})
	t.Run(name+" from the working tree", func(t *testing.T) {
		f := b.start(t)
		test(t, f.current, f.released, f.clock)
	})
}

// hashing returns w with WithHashedSubjects.
func hashing(w worker) worker {
	return func(c call) answer {
		c.Hashed = true
		return w(c)
	}
}

// traffic is what random calls are drawn from.
type traffic struct {
	policies, ops       []string
	hashed              bool
	releaseKeepsCharges bool // only the working tree's admissions are refunded
}

func (b binaries) share(t *testing.T, with traffic) {
	t.Run("sharing "+strings.Join(with.policies, " and "), func(t *testing.T) {
		f := b.start(t)
		if with.hashed {
			f.released, f.current = hashing(f.released), hashing(f.current)
		}
		shareLimits(t, f, with)
	})
}

// shareLimits makes random calls twice: under one prefix by either version, and
// under another by the working tree alone. No answer may show the difference.
func shareLimits(t *testing.T, f fleet, with traffic) {
	random := rand.New(rand.NewPCG(1, 2))
	var admissions []func(op string, cost int)
	outcomes := map[bool]int{}
	for step := range 120 {
		byRelease := random.IntN(2) == 0
		writer := map[bool]worker{true: f.released, false: f.current}[byRelease]
		mixed := call{Prefix: "mixed", Policy: with.policies[random.IntN(len(with.policies))], Subject: subject, Cost: 1 + random.IntN(5)}
		mixed.Op = with.ops[random.IntN(len(with.ops))]
		if step%40 == 39 {
			mixed.Op, admissions = "reset", nil
		}
		pure := mixed
		pure.Prefix = "pure"

		switch mixed.Op {
		case "wait":
			f.clock.Advance(time.Duration(random.IntN(15_000)) * time.Millisecond)
		case "refund", "settle", "release":
			if last := len(admissions) - 1; last >= 0 {
				admissions[last](mixed.Op, mixed.Cost)
				admissions = admissions[:last]
			}
		default:
			got, want := writer(mixed), f.current(pure)
			require.Equal(t, want.Result, got.Result, "step %d: %+v", step, mixed)
			if mixed.Op == "reset" && mixed.Policy == "blocks" && byRelease { // a release's Reset ends a block too
				pure.Op = "unblock"
				f.current(pure)
			}
			if mixed.Op != "allow" {
				break
			}
			outcomes[got.Result.Allowed]++
			if got.Result.Allowed && (!byRelease || !with.releaseKeepsCharges) {
				admissions = append(admissions, func(op string, cost int) {
					writer(call{Op: op, Cost: cost, Receipt: got.Receipt})
					f.current(call{Op: op, Cost: cost, Receipt: want.Receipt})
				})
			}
		}

		peek := func(by worker, c call) limiter.Result {
			c.Op = "peek"
			return by(c).Result
		}
		want := peek(f.current, pure)
		require.Equal(t, want, peek(f.released, mixed), "step %d, read by the release", step)
		require.Equal(t, want, peek(f.current, mixed), "step %d, read by the working tree", step)
	}
	assert.Len(t, outcomes, 2, "some calls were admitted, and some refused")
}

func refundBuckets(t *testing.T, f fleet) {
	take := func(by worker, policy string, cost int) (refund func()) {
		a := by(call{Op: "allow", Prefix: "rl", Policy: policy, Subject: subject, Cost: cost})
		require.True(t, a.Result.Allowed)
		return func() { by(call{Op: "refund", Prefix: "rl", Receipt: a.Receipt}) }
	}
	remaining := func(policy string) int {
		peek := call{Op: "peek", Prefix: "rl", Policy: policy, Subject: subject}
		res := f.released(peek).Result
		require.Equal(t, res, f.current(peek).Result)
		return res.Remaining
	}

	take(f.released, "bucket", 4)
	first, second := take(f.current, "bucket", 3), take(f.current, "bucket", 2)
	take(f.released, "bucket", 5)()
	assert.Equal(t, 11, remaining("bucket"), "the release refunds from a bucket that both wrote")
	first()
	assert.Equal(t, 14, remaining("bucket"))

	// The release now rewrites the whole value, with the mark that the refund changed.
	late := take(f.released, "fast bucket", 1)
	assert.Equal(t, 13, remaining("fast bucket"))
	second()
	assert.Equal(t, 15, remaining("fast bucket"))
	late()
	assert.Contains(t, []int{15, 16}, remaining("fast bucket"), "the release may miss a refund, but creates no quota")
	f.clock.Advance(time.Minute)
	assert.Equal(t, 20, remaining("fast bucket"))
}

func shareCodes(t *testing.T, issuer, other worker, clock *redistest.Frozen) {
	issue := call{Op: "issue", Prefix: "rl", Subject: subject}
	verify := func(by worker, digits string) answer {
		return by(call{Op: "verify", Prefix: "rl", Subject: subject, Digits: digits})
	}
	refused := func(rule string, wait time.Duration) {
		t.Helper()
		res := other(issue).Result
		assert.Equal(t, rule, res.Rule)
		assert.Equal(t, wait, res.RetryAfter)
		assert.Equal(t, issuer(issue).Result, res)
	}

	code := issuer(issue)
	require.Len(t, code.Digits, 10)
	wrong := string(code.Digits[0]^1) + code.Digits[1:]
	refused("cooldown", time.Minute)
	issuer(call{Op: "refund", Prefix: "rl", Receipt: code.Receipt})
	clock.Advance(time.Second)
	refused("refund", 4*time.Second)
	assert.Equal(t, "wrong, 4 left", verify(other, wrong).Err)

	clock.Advance(4 * time.Second)
	resent := other(issue)
	resent.Receipt = code.Receipt
	assert.Equal(t, code, resent, "a resend has the same digits and a fresh TTL")
	assert.Equal(t, "wrong, 3 left", verify(issuer, wrong).Err)
	assert.Equal(t, "wrong, 2 left", verify(other, wrong).Err)
	refused("guesses", time.Hour-4*time.Second)
	other(call{Op: "unlock", Prefix: "rl", Subject: subject})

	assert.Equal(t, code.Digits, issuer(issue).Digits)
	accepted := verify(other, code.Digits)
	assert.Equal(t, answer{Receipt: accepted.Receipt}, accepted)
	assert.Equal(t, "no code", verify(issuer, code.Digits).Err)

	clock.Advance(time.Minute)
	code = issuer(issue)
	clock.Advance(code.ExpiresIn)
	assert.Equal(t, "no code", verify(other, code.Digits).Err)
}

func shareDeviceTokens(t *testing.T, one, other worker, clock *redistest.Frozen) {
	stranger := call{Op: "issue", Prefix: "rl", Subject: subject}
	owner := stranger
	owner.Token = one(call{Op: "remember", Prefix: "rl", Subject: subject}).Token
	require.NotEmpty(t, one(stranger).Digits)
	require.Equal(t, "cooldown", other(stranger).Result.Rule)

	clock.Advance(time.Second)
	code := other(owner)
	require.NotEmpty(t, code.Digits, "the token leads to the second set of limits")
	assert.Equal(t, time.Minute, one(owner).Result.RetryAfter, "both versions count in that set")
	owner.Op, owner.Digits = "verify", code.Digits
	assert.Empty(t, one(owner).Err)
	assert.Equal(t, "no code", other(owner).Err)
}

func shareFixedCodes(t *testing.T, issuer, other worker, _ *redistest.Frozen) {
	const reviewer, digits = "reviewer", "0123456789" // as in testdata/worker
	verify := func(by worker, typed string) string {
		return by(call{Op: "verify", Prefix: "rl", Subject: reviewer, Digits: typed}).Err
	}
	assert.Equal(t, "no code", verify(other, digits))
	assert.Equal(t, digits, issuer(call{Op: "issue", Prefix: "rl", Subject: reviewer}).Digits)
	assert.Equal(t, "wrong, 4 left", verify(other, "9999999999"))
	assert.Equal(t, "wrong, 3 left", verify(issuer, "9999999999"))
	assert.Empty(t, verify(other, digits))
	assert.Equal(t, "no code", verify(issuer, digits))
}

// useReleasedACL checks that an upgrade needs no new permission.
func useReleasedACL(t *testing.T, commit, binary string, policies []string) {
	released, _ := sources(t, commit)
	manual, err := os.ReadFile(filepath.Join(released, "docs", "operations.md"))
	require.NoError(t, err)
	server := redistest.Start(t)
	server.Do("ACL", redis.Args{}.AddFlat(strings.Fields(regexp.MustCompile(`(?m)^ACL (SETUSER .*)$`).FindStringSubmatch(string(manual))[1]))...)
	current := startWorker(t, binary, "redis://limiter:PASSWORD@"+server.Addr+"/1")
	do := func(c call) answer {
		c.Prefix, c.Subject = "rl", subject
		return current(c)
	}

	for _, policy := range policies {
		first, second := do(call{Op: "allow", Policy: policy, Cost: 1}), do(call{Op: "allow", Policy: policy, Cost: 2})
		require.True(t, first.Result.Allowed, policy)
		do(call{Op: "refund", Receipt: second.Receipt})
		do(call{Op: "refund", Receipt: first.Receipt})
		for _, op := range []string{"charge", "charge", "allow", "peek", "reset"} {
			do(call{Op: op, Policy: policy, Cost: 6})
		}
		do(call{Op: "charge", Policy: policy, Cost: 20_000})
		do(call{Op: "charge", Policy: policy, Cost: 1})
		do(call{Op: "reset", Policy: policy})
	}
	code := do(call{Op: "issue"})
	do(call{Op: "refund", Receipt: code.Receipt})
	assert.NotEmpty(t, do(call{Op: "verify", Digits: string(code.Digits[0]^1) + code.Digits[1:]}).Err)
	assert.Empty(t, do(call{Op: "verify", Digits: code.Digits}).Err)
	do(call{Op: "unlock"})
	assert.Empty(t, server.Do("ACL", "LOG"), "nothing was denied")
}

func TestAMessageSentByAReleaseStartsTheCooldown(t *testing.T) {
	if testing.Short() {
		t.Skip("builds an example from each release")
	}
	send := func(binary string, server *redistest.Server) string {
		cmd := exec.CommandContext(t.Context(), binary, "13512345678")
		cmd.Env = []string{"REDIS_URL=" + server.URL()}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	for _, commit := range []string{First, Second, Latest} {
		server := redistest.Start(t)
		released, current := sources(t, commit)
		assert.Equal(t, "+8613512345678  sent, 9 left today\n", send(compile(t, released, "./examples/sms"), server))
		assert.Contains(t, send(compile(t, current, "./examples/sms"), server), "+8613512345678  refused by cooldown")
	}
}
