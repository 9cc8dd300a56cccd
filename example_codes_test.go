package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/mail"
	"strings"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/phone"
)

// Codes count against the same "10 a day and 1 a minute" as the number's other messages.
func Example_codes() {
	ctx, pool, secret := context.Background(), stoppedPool(), randomSecret()
	sms := must(limiter.New(pool, "sms", limiter.Policy{limiter.Daily(10, shanghai), limiter.Cooldown(time.Minute)}))
	cookie, typed := "this browser's cookie", ""
	send := func(_, digits string) { typed = digits }

	codes, err := limiter.NewCodes(pool, "login", limiter.CodesConfig{
		Secrets: [][]byte{secret}, // 32 random bytes or more, the same on every instance
		Sends:   limiter.Policy{limiter.Daily(10, shanghai), limiter.Cooldown(time.Minute)},
	})
	if err != nil {
		panic(err)
	}
	number, err := phone.Normalize("136 1234 5678", "CN", "CN") // one spelling, and only in China
	if err != nil {
		fmt.Println(err) // it says what is wrong with the number
		return
	}
	target := limiter.Target{To: number, Purpose: "login", Session: cookie}
	if code, err := codes.Issue(ctx, target, sms.For(number)); err == nil { // a refusal is a *limiter.RefusedError
		send(code.To, code.Digits())
	}
	fmt.Println(codes.Verify(ctx, target, typed) == nil) // true only once, for the right digits
	// Output: true
}

func ExampleCodes() {
	ctx, secret := context.Background(), randomSecret()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	codes := must(limiter.NewCodes(server.Pool(), "login", limiter.CodesConfig{Secrets: [][]byte{secret}}))
	target := limiter.Target{To: "+8613512345678", Purpose: "login", Session: "this browser's cookie"}

	code := must(codes.Issue(ctx, target)) // deliver code.Digits() to code.To
	var refused *limiter.RefusedError
	if _, err := codes.Issue(ctx, target); errors.As(err, &refused) {
		fmt.Println("resend in", refused.Result.RetryAfter)
	}
	fmt.Println(codes.Verify(ctx, target, code.Digits()))
	fmt.Println(codes.Verify(ctx, target, code.Digits()))
	// Output:
	// resend in 1m0s
	// <nil>
	// limiter: no such code
}

// Rules for e-mail recipients, and a secret in mid-rotation.
func ExampleNewCodes() {
	ctx, newSecret, oldSecret := context.Background(), randomSecret(), randomSecret()
	server := must(embedded.StartAt(thursday))
	defer server.Close()

	email := func(typed string) (string, error) {
		address, err := mail.ParseAddress(typed)
		if err != nil {
			return "", errors.New("not an e-mail address") // err may quote it
		}
		// String puts back the quotes that a mailbox such as "a@b" needs.
		bare := mail.Address{Address: strings.ToLower(address.Address)}
		return strings.Trim(bare.String(), "<>"), nil
	}
	codes := must(limiter.NewCodes(server.Pool(), "reset", limiter.CodesConfig{
		Secrets: [][]byte{newSecret, oldSecret},
		Length:  8,
		TTL:     15 * time.Minute,
	}, limiter.WithNormalizer(email)))

	for _, typed := range []string{" Ada@Example.com", `Bob <"Bob"@example.com>`, `"a@b"@example.com`} {
		code := must(codes.Issue(ctx, limiter.Target{To: typed}))
		fmt.Println(code.To, len(code.Digits()), code.ExpiresIn)
	}
	// Output:
	// ada@example.com 8 15m0s
	// bob@example.com 8 15m0s
	// "a@b"@example.com 8 15m0s
}

// A stranger spends a number's sends, and its owner still gets a code.
func ExampleCodes_Device() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()
	codes := must(limiter.NewCodes(server.Pool(), "login", limiter.CodesConfig{
		Secrets: [][]byte{randomSecret()},
		Sends:   limiter.Policy{limiter.Sliding(1, 24*time.Hour)},
	}))
	target := limiter.Target{To: "+8613512345678", Session: "the owner's cookie"}
	typed := must(codes.Issue(ctx, target)).Digits()

	var token string
	if codes.Verify(ctx, target, typed) == nil {
		token = must(codes.Remember(target.To)) // keep it in a long-lived cookie
	}

	server.Advance(7 * 24 * time.Hour)
	must(codes.Issue(ctx, limiter.Target{To: target.To, Session: "a stranger's cookie"}))
	_, err := codes.Issue(ctx, target)
	fmt.Println("with no token, refused:", errors.As(err, new(*limiter.RefusedError)))

	device := codes.Device(token) // on each request; a missing or bad token is no error
	code := must(device.Issue(ctx, target))
	fmt.Println("with the token:", device.Verify(ctx, target, code.Digits()))
	// Output:
	// with no token, refused: true
	// with the token: <nil>
}

// A password reset on two screens.
func ExampleCodes_Check() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()
	codes := must(limiter.NewCodes(server.Pool(), "reset", limiter.CodesConfig{Secrets: [][]byte{randomSecret()}}))
	target := limiter.Target{To: "+8613512345678", Purpose: "reset", Session: "this browser's cookie"}
	typed := must(codes.Issue(ctx, target)).Digits()

	if codes.Check(ctx, target, typed) == nil { // the first screen
		fmt.Println("ask for a new password, and carry the code in the form")
	}
	if codes.Verify(ctx, target, typed) == nil { // the second screen
		fmt.Println("change the password")
	}
	fmt.Println(codes.Check(ctx, target, typed))
	// Output:
	// ask for a new password, and carry the code in the form
	// change the password
	// limiter: no such code
}

// What a page shows after a reload.
func ExampleCodes_Peek() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()
	codes := must(limiter.NewCodes(server.Pool(), "login", limiter.CodesConfig{Secrets: [][]byte{randomSecret()}}))
	target := limiter.Target{To: "+8613512345678", Session: "this browser's cookie"}
	must(codes.Issue(ctx, target))
	server.Advance(20 * time.Second)

	status := must(codes.Peek(ctx, target))
	fmt.Println("resend in", status.RetryAfter)
	fmt.Println("expires in", status.ExpiresIn, "or after", status.AttemptsLeft, "wrong guesses")
	// Output:
	// resend in 40s
	// expires in 4m40s or after 5 wrong guesses
}

// Falling back from SMS to a voice call, with one code.
func ExampleCodes_Issue_voice() {
	ctx := context.Background()
	server := must(embedded.StartAt(thursday))
	defer server.Close()
	codes := must(limiter.NewCodes(server.Pool(), "login", limiter.CodesConfig{Secrets: [][]byte{randomSecret()}}))
	sms := must(limiter.New(server.Pool(), "sms", limiter.Policy{limiter.Daily(10, shanghai)}))
	calls := must(limiter.New(server.Pool(), "calls", limiter.Policy{limiter.Sliding(2, 24*time.Hour)}))
	target := limiter.Target{To: "+8613512345678", Session: "this browser's cookie"}

	bySMS := must(codes.Issue(ctx, target, sms.For(target.To)))
	server.Advance(bySMS.ResendAfter) // no message has come, and the person asks for a call
	byVoice := must(codes.Issue(ctx, target, sms.For(bySMS.To), calls.For(bySMS.To)))
	fmt.Println(byVoice.Resent, byVoice.Digits() == bySMS.Digits())
	// Output: true true
}

// A number for an app store's reviewer, who cannot receive messages.
func ExampleWithFixedCodes() {
	ctx, secret := context.Background(), randomSecret()
	server := must(embedded.StartAt(thursday))
	defer server.Close()
	digits, reviewEnds := "246810", time.Now().AddDate(0, 0, 14) // in production: a secret, and a fixed date

	codes := must(limiter.NewCodes(server.Pool(), "login", limiter.CodesConfig{Secrets: [][]byte{secret}},
		limiter.WithFixedCodes(map[string]string{"+12015550123": digits}, reviewEnds)))
	target := limiter.Target{To: "+12015550123"}
	if code := must(codes.Issue(ctx, target)); !code.Fixed {
		fmt.Println("deliver it to", code.To)
	}
	fmt.Println(codes.Verify(ctx, target, "246 810"))
	// Output: <nil>
}

func ExampleWithHashedSubjects() {
	ctx, secret, subjectSecret := context.Background(), randomSecret(), randomSecret()
	server := must(embedded.StartAt(thursday))
	defer server.Close()
	pool := server.Pool()

	hashed := limiter.WithHashedSubjects(subjectSecret)
	codes := must(limiter.NewCodes(pool, "login", limiter.CodesConfig{Secrets: [][]byte{secret}}, hashed))
	byIP := must(limiter.New(pool, "login-sends", limiter.Policy{limiter.Sliding(10, time.Hour)}, hashed))

	code := must(codes.Issue(ctx, limiter.Target{To: "+8613512345678"}, byIP.For("203.0.113.7")))
	conn := pool.Get()
	defer conn.Close()
	keys := fmt.Sprintf("%s", must(conn.Do("KEYS", "*")))
	fmt.Println(code.To, "is in Redis:", strings.Contains(keys, code.To))
	// Output: +8613512345678 is in Redis: false
}

func ExampleCodes_Usage() {
	ctx := context.Background()
	server := must(embedded.StartAt(time.Now()))
	defer server.Close()
	secret := randomSecret()
	codes := must(limiter.NewCodes(server.Pool(), "login", limiter.CodesConfig{Secrets: [][]byte{secret}}))
	must(codes.Issue(ctx, limiter.Target{To: "+86 135 1234 5678"}))

	for _, u := range must(codes.Usage(ctx, "+8613512345678")) {
		if u.RetryAfter > 0 && !u.Shadow {
			fmt.Printf("%s: %d of %d used; locked for %v\n", u.Limiter, u.Used, u.Limit, u.RetryAfter)
		}
	}
	if err := codes.Unlock(ctx, "+8613512345678"); err != nil {
		log.Println(err)
	}
	// Output: login.sends: 1 of 1 used; locked for 1m0s
}
