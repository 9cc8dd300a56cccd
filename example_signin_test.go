package limiter_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/phone"
)

// mistyped returns another code of the same length.
func mistyped(digits string) string { return string(digits[0]^1) + digits[1:] }

// Wrong passwords slow down one account, and use up an IP address's hourly quota.
func Example_passwordGuessing() {
	ctx, pool := context.Background(), stoppedPool()
	isRight := func(_, password string) bool { return password == "right" }

	oneSpelling := limiter.WithNormalizer(func(account string) (string, error) {
		return strings.ToLower(strings.TrimSpace(account)), nil // as your look-up of accounts does
	})
	slowDown := must(limiter.New(pool, "password-waits", limiter.Policy{
		limiter.Backoff(24*time.Hour, 0, 0, 30*time.Second, 2*time.Minute, 15*time.Minute),
	}, oneSpelling))
	byAccount := must(limiter.New(pool, "password-account", limiter.Policy{limiter.Sliding(100, 24*time.Hour)}, oneSpelling))
	byIP := must(limiter.New(pool, "password-ip", limiter.Policy{limiter.Sliding(20, time.Hour)}))

	signIn := func(account, ip, password string) string {
		res, err := limiter.AllowAll(ctx, byIP.For(ip), byAccount.For(account), slowDown.For(account))
		if err != nil { // an outage, or an account that is empty or too long
			return "cannot sign in"
		}
		if !res.Allowed {
			return "try again in " + res.RetryAfter.String()
		}
		if !isRight(account, password) {
			return "wrong password"
		}
		if err := res.Refund(ctx); err != nil {
			log.Println(err) // it counts as a failure, which is safe
		}
		if err := slowDown.Reset(context.WithoutCancel(ctx), account); err != nil {
			log.Println(err)
		}
		return "signed in"
	}

	for _, password := range []string{"wrong", "wrong", "right", "wrong", "wrong", "wrong"} {
		fmt.Println(signIn("mika@example.com", "203.0.113.7", password))
	}
	fmt.Println(signIn("Mika@example.com", "203.0.113.7", "right"))
	fmt.Println("failures today:", must(byAccount.Usage(ctx, "mika@example.com"))[0].Used)
	// Output:
	// wrong password
	// wrong password
	// signed in
	// wrong password
	// wrong password
	// wrong password
	// try again in 30s
	// failures today: 5
}

// A code confirms one payment, of one amount, to one payee.
func Example_confirmingAPayment() {
	ctx, pool, secret := context.Background(), stoppedPool(), randomSecret()

	const number = "+8613512345678" // from the account, so it is normalised already
	payments := must(limiter.NewCodes(pool, "payment", limiter.CodesConfig{Secrets: [][]byte{secret}}))
	targetOf := func(id string, cents int64, currency, payee string) limiter.Target {
		return limiter.Target{To: number, Purpose: "pay", Session: fmt.Sprintf("%q %d %q %q", id, cents, currency, payee)}
	}

	code := must(payments.Issue(ctx, targetOf("p-17", 2500, "EUR", "Ada")))
	fmt.Println("edited:", payments.Verify(ctx, targetOf("p-17", 990_000, "EUR", "Ada"), code.Digits()))
	fmt.Println("as it was:", payments.Verify(ctx, targetOf("p-17", 2500, "EUR", "Ada"), code.Digits()))
	// Output:
	// edited: limiter: no such code
	// as it was: <nil>
}

// Both numbers get a code, and a typo in one uses up neither.
func Example_changingANumber() {
	ctx := context.Background()
	codes := must(limiter.NewCodes(stoppedPool(), "account", limiter.CodesConfig{Secrets: [][]byte{randomSecret()}}))
	const oldNumber, newNumber, cookie = "+8613512345678", "+8613612345678", "this browser's cookie"

	session := cookie + " to " + newNumber
	from := limiter.Target{To: oldNumber, Purpose: "leave number", Session: session}
	to := limiter.Target{To: newNumber, Purpose: "take number", Session: session}

	confirm := func(typedOld, typedNew string) error {
		if err := codes.Check(ctx, from, typedOld); err != nil {
			return err
		}
		if err := codes.Verify(ctx, to, typedNew); err != nil {
			return err
		}
		return codes.Verify(ctx, from, typedOld) // change the number only if this is nil
	}

	oldDigits, newDigits := must(codes.Issue(ctx, from)).Digits(), must(codes.Issue(ctx, to)).Digits()
	fmt.Println(confirm(mistyped(oldDigits), newDigits))
	fmt.Println(confirm(oldDigits, mistyped(newDigits)))
	fmt.Println(confirm(oldDigits, newDigits))
	// Output:
	// limiter: wrong code; attempts left: 4
	// limiter: wrong code; attempts left: 4
	// <nil>
}

// A password reset ends the codes of every session.
func Example_endingAllCodes() {
	ctx := context.Background()
	codes := must(limiter.NewCodes(stoppedPool(), "account", limiter.CodesConfig{Secrets: [][]byte{randomSecret()}}))
	account := struct {
		Number  string
		Version int
	}{"+8613512345678", 1}

	targetOf := func(purpose, cookie string) limiter.Target {
		return limiter.Target{To: account.Number, Purpose: fmt.Sprintf("%s v%d", purpose, account.Version), Session: cookie}
	}

	pending := must(codes.Issue(ctx, targetOf("reset", "another browser")))
	account.Version++ // in your database, with the new password
	fmt.Println(codes.Verify(ctx, targetOf("reset", "another browser"), pending.Digits()))
	// Output: limiter: no such code
}

// An authenticator app's codes get few guesses, and each works once.
func Example_limitingTOTP() {
	ctx, pool := context.Background(), stoppedPool()
	// matchTOTP stands in for your TOTP library. It returns the time step whose code was typed.
	matchTOTP := func(_, typed string) (step int64, ok bool) { return 58_949_280, typed == "287082" }

	guesses := must(limiter.New(pool, "totp-guesses", limiter.Policy{limiter.Sliding(5, 15*time.Minute), limiter.Sliding(20, 24*time.Hour)}))
	steps := must(limiter.New(pool, "totp-steps", limiter.Policy{limiter.Cooldown(5 * time.Minute)}))

	check := func(accountID, typed string) string {
		res := must(guesses.Allow(ctx, accountID))
		if !res.Allowed {
			return "try again in " + res.RetryAfter.String()
		}
		step, ok := matchTOTP(accountID, typed)
		if !ok {
			return "wrong code"
		}
		if !must(steps.Allow(ctx, fmt.Sprint(step, ":", accountID))).Allowed {
			return "wait for the next code"
		}
		if err := res.Refund(ctx); err != nil {
			log.Println(err) // it counts as a failure, which is safe
		}
		return "accepted"
	}

	for _, typed := range []string{"287082", "287082", "000000", "000001", "000002", "000003", "287082"} {
		fmt.Println(check("42", typed))
	}
	// Output:
	// accepted
	// wait for the next code
	// wrong code
	// wrong code
	// wrong code
	// wrong code
	// try again in 15m0s
}

// When a range of numbers is over its cap, a person can still get a code by solving a CAPTCHA.
func Example_askingForACAPTCHA() {
	ctx, pool := context.Background(), stoppedPool()
	codes := must(limiter.NewCodes(pool, "login", limiter.CodesConfig{Secrets: [][]byte{randomSecret()}}))
	const rangeCap, countryCap, solvedCap = 1, 100, 20

	byRange := must(limiter.New(pool, "login-range", limiter.Policy{limiter.Sliding(rangeCap, time.Hour)}))
	byCountry := must(limiter.New(pool, "login-country", limiter.Policy{limiter.Sliding(countryCap, time.Hour)}))
	afterCAPTCHA := must(limiter.New(pool, "login-solved", limiter.Policy{limiter.Sliding(solvedCap, time.Hour)}))

	issue := func(target limiter.Target, solved bool) (limiter.Code, error) {
		country := cmp.Or(phone.Country(target.To), "none") // target.To is in E.164 form
		if solved {
			return codes.Issue(ctx, target, afterCAPTCHA.For(country))
		}
		return codes.Issue(ctx, target, byRange.For(phone.Range(target.To)), byCountry.For(country))
	}
	needsCAPTCHA := func(err error) bool {
		var refused *limiter.RefusedError
		return errors.As(err, &refused) && !slices.ContainsFunc(refused.Result.Rules, func(s limiter.Status) bool {
			isCap := strings.HasSuffix(s.Limiter, "-range") || strings.HasSuffix(s.Limiter, "-country")
			return s.RetryAfter > 0 && !s.Shadow && !isCap
		})
	}

	first, second := limiter.Target{To: "+8613512345678"}, limiter.Target{To: "+8613512345679"}
	must(issue(first, false))
	_, err := issue(first, false)
	fmt.Println("the same number, in its cooldown:", needsCAPTCHA(err))
	_, err = issue(second, false)
	fmt.Println("another of its range:", needsCAPTCHA(err))
	_, err = issue(second, true)
	fmt.Println("once it is solved:", err)
	// Output:
	// the same number, in its cooldown: false
	// another of its range: true
	// once it is solved: <nil>
}

// A country in which few codes are verified has a bot, or a provider that does not deliver.
func Example_shareOfCodesVerified() {
	ctx, pool, secret := context.Background(), stoppedPool(), randomSecret()
	var mu sync.Mutex
	counts := map[[2]string]int{}
	count := func(op, country string) { // stands in for a counter of your metrics
		mu.Lock()
		defer mu.Unlock()
		counts[[2]string{op, country}]++
	}

	observe := limiter.WithObserver(func(_ context.Context, e limiter.Event) {
		isCounted := e.Op == "issue" || e.Op == "verify" || e.Op == "refund"
		if isCounted && e.Err == nil {
			count(e.Op, phone.Country(e.Subject))
		}
	})
	codes := must(limiter.NewCodes(pool, "login", limiter.CodesConfig{Secrets: [][]byte{secret}},
		limiter.WithNormalizer(phone.Normalizer("CN", "CN", "GB")), observe))

	for _, number := range []string{"135 1234 5678", "+44 7400 123456"} {
		target := limiter.Target{To: number}
		digits := must(codes.Issue(ctx, target)).Digits()
		if strings.HasPrefix(number, "+44") {
			digits = mistyped(digits)
		}
		_ = codes.Verify(ctx, target, digits)
	}
	for _, country := range []string{"CN", "GB"} {
		fmt.Println(country, counts[[2]string{"verify", country}], "of", counts[[2]string{"issue", country}])
	}
	// Output:
	// CN 1 of 1
	// GB 0 of 1
}
