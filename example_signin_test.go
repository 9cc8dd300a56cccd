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

// Codes and offers share one cap for each number, and one rate at the provider.
func Example_smsService() {
	ctx, pool := context.Background(), stoppedPool()
	defer flushAtShutdown(pool)
	sms, inbox := newSMSServiceWithInbox(pool)
	const typed, ip, cookie = "137 1234 5678", "203.0.113.7", "this browser's cookie"

	byIP := must(limiter.New(pool, "login-ip", limiter.Policy{limiter.Sliding(30, time.Hour)}))
	target := limiter.Target{To: typed, Purpose: "login", Session: cookie}
	err := sms.sendCode(ctx, sms.signIn, target, "Your sign-in code is ", byIP.For(ip))

	digits := inbox.lastCode() // as typed, in the next request
	signedIn := sms.signIn.Verify(ctx, target, digits, byIP.For(ip)) == nil

	fmt.Println(err, signedIn)
	for range 3 {
		fmt.Println(sms.sendOffer(ctx, "+86 137 1234 5678", "Tea is half price today."))
	}
	for _, reason := range must(sms.why(ctx, typed)) {
		fmt.Println(reason)
	}
	fmt.Println(sms.unlock(ctx, typed), sms.sendCode(ctx, sms.signIn, target, "Your sign-in code is ", byIP.For(ip)))
	// Output:
	// <nil> true
	// <nil>
	// <nil>
	// limiter: refused by rule "daytime" of "sms-offers"; retry after 1h0m0s
	// login.sends (cooldown): 1 of 1 used; wait 1m0s
	// <nil> <nil>
}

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

// An account is a row of your database.
type account struct {
	Number  string
	Version int
}

func (a account) target(purpose, session string) limiter.Target {
	return limiter.Target{To: a.Number, Purpose: fmt.Sprintf("%s v%d", purpose, a.Version), Session: session}
}

// A code confirms one payment, of one amount, to one payee. A password reset ends it.
func Example_confirmingAPayment() {
	ctx := context.Background()
	sms, inbox := newSMSServiceWithInbox(stoppedPool())
	user := account{"+8613812345678", 1}

	targetOf := func(id, amount, payee string) limiter.Target {
		return user.target("pay", fmt.Sprintf("%q %q %q", id, amount, payee))
	}
	err := sms.sendCode(ctx, sms.confirm, targetOf("p-17", "EUR 25.00", "Ada"), "To pay EUR 25.00 to Ada, enter ")

	verify := func(amount string) error {
		return sms.confirm.Verify(ctx, targetOf("p-17", amount, "Ada"), inbox.lastCode())
	}
	fmt.Println(err, "edited:", verify("EUR 9900.00"))
	user.Version++
	fmt.Println("with a new version:", verify("EUR 25.00"))
	user.Version--
	fmt.Println("as it was:", verify("EUR 25.00"))
	// Output:
	// <nil> edited: limiter: no such code
	// with a new version: limiter: no such code
	// as it was: <nil>
}

// Both numbers get a code, and a typo in one uses up neither.
func Example_changingANumber() {
	ctx, pool := context.Background(), stoppedPool()
	sms, inbox := newSMSServiceWithInbox(pool)
	user := account{"+8613912345678", 1}
	const typed, cookie, text = "139 1234 5679", "this browser's cookie", "To change your number, enter "
	const ip = "203.0.113.7"
	byIP := must(limiter.New(pool, "login-ip", limiter.Policy{limiter.Sliding(30, time.Hour)}))

	newNumber, err := normalize(typed)
	if err != nil || newNumber == user.Number {
		fmt.Println("ask for another number")
		return
	}
	targets := func() (from, to limiter.Target) {
		from = user.target("change number", cookie+" to "+newNumber)
		to = from
		to.To = newNumber
		return from, to
	}
	sendCodes := func() error {
		from, to := targets()
		return errors.Join(sms.sendCode(ctx, sms.confirm, from, text), sms.sendCode(ctx, sms.signIn, to, text, byIP.For(ip)))
	}
	confirm := func(typedOld, typedNew string) error {
		from, to := targets()
		if err := sms.confirm.Check(ctx, from, typedOld); err != nil {
			return err
		}
		if err := sms.signIn.Verify(ctx, to, typedNew, byIP.For(ip)); err != nil {
			return err
		}
		return sms.confirm.Verify(ctx, from, typedOld) // change the number only if this is nil
	}

	if err := sendCodes(); err != nil {
		log.Fatal(err)
	}
	oldDigits, newDigits := inbox.code(0), inbox.code(1)
	fmt.Println(confirm(mistyped(oldDigits), newDigits))
	fmt.Println(confirm(oldDigits, mistyped(newDigits)))
	user.Version++
	fmt.Println(confirm(oldDigits, newDigits))
	user.Version--
	fmt.Println(confirm(oldDigits, newDigits))
	// Output:
	// limiter: wrong code; attempts left: 4
	// limiter: wrong code; attempts left: 4
	// limiter: no such code
	// <nil>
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
	sms, _ := newSMSServiceWithInbox(pool)
	byIP := must(limiter.New(pool, "login-ip", limiter.Policy{limiter.Sliding(30, time.Hour)}))
	const text = "Your sign-in code is "
	const rangeCap, countryCap, solvedCap = 1, 100, 20

	byRange := must(limiter.New(pool, "login-range", limiter.Policy{limiter.Sliding(rangeCap, time.Hour)}))
	byCountry := must(limiter.New(pool, "login-country", limiter.Policy{limiter.Sliding(countryCap, time.Hour)}))
	afterCAPTCHA := must(limiter.New(pool, "login-solved", limiter.Policy{limiter.Sliding(solvedCap, time.Hour)}))

	send := func(target limiter.Target, ip, deviceToken string, solved bool) error {
		number, err := normalize(target.To)
		if err != nil {
			return err
		}
		country := cmp.Or(phone.Country(number), "none")
		codes := sms.signIn.Device(deviceToken)
		if solved {
			return sms.sendCode(ctx, codes, target, text, byIP.For(ip), afterCAPTCHA.For(country))
		}
		return sms.sendCode(ctx, codes, target, text, byIP.For(ip), byRange.For(phone.Range(number)), byCountry.For(country))
	}
	needsCAPTCHA := func(err error) bool {
		var refused *limiter.RefusedError
		return errors.As(err, &refused) && !slices.ContainsFunc(refused.Result.Rules, func(s limiter.Status) bool {
			isCap := strings.HasSuffix(s.Limiter, "-range") || strings.HasSuffix(s.Limiter, "-country")
			return s.RetryAfter > 0 && !s.Shadow && !isCap
		})
	}

	const ip = "203.0.113.7"
	first, second := limiter.Target{To: "+8615012345678"}, limiter.Target{To: "+86 0150 1234 5679"}
	fmt.Println(send(first, ip, "", false))
	fmt.Println("the same number, in its cooldown:", needsCAPTCHA(send(first, ip, "", false)))
	fmt.Println("another of its range:", needsCAPTCHA(send(second, ip, "", false)))
	fmt.Println("once it is solved:", send(second, ip, "", true))
	// Output:
	// <nil>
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

	for _, number := range []string{"151 1234 5678", "+44 7400 123456"} {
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
