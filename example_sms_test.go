package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/phone"
)

// A sendFunc calls your provider. Its error matches errNotSent only if the message certainly was not sent.
type sendFunc func(ctx context.Context, to, text string) error

var errNotSent = errors.New("the message was not sent")

var normalize = phone.Normalizer("CN", "CN") // add the countries that you send to

type smsService struct {
	send                       sendFunc
	signIn, confirm            *limiter.Codes
	byNumber, attempts, offers *limiter.Limiter // for each number
	provider, campaign         *limiter.Limiter // for all workers together
}

func newSMSService(pool limiter.Pool, secret []byte, zone *time.Location, send sendFunc) (*smsService, error) {
	spelling := limiter.WithNormalizer(normalize)
	codes := limiter.CodesConfig{
		Secrets: [][]byte{secret},
		Sends:   limiter.Policy{limiter.Daily(5, zone), limiter.Cooldown(time.Minute)},
	}
	s := &smsService{send: send}
	var errs [7]error
	s.signIn, errs[0] = limiter.NewCodes(pool, "login", codes, spelling)
	s.confirm, errs[1] = limiter.NewCodes(pool, "confirm", codes, spelling)
	s.byNumber, errs[2] = limiter.New(pool, "sms", limiter.Policy{limiter.Daily(10, zone)}, spelling)
	s.attempts, errs[3] = limiter.New(pool, "sms-attempts", limiter.Policy{limiter.Sliding(20, time.Hour)}, spelling)
	s.offers, errs[4] = limiter.New(pool, "sms-offers", limiter.Policy{inDaytime(2, zone)}, spelling)
	s.provider, errs[5] = limiter.New(pool, "sms-provider", limiter.Policy{limiter.Bucket(40, time.Second, 10)})
	s.campaign, errs[6] = limiter.New(pool, "sms-campaign", limiter.Policy{limiter.Bucket(30, time.Second, 1)})
	return s, errors.Join(errs[:]...)
}

// sendCode sends a code of s.signIn or s.confirm, after the text. A refusal is a *limiter.RefusedError.
func (s *smsService) sendCode(ctx context.Context, codes *limiter.Codes, t limiter.Target, text string, also ...limiter.Request) error {
	code, err := codes.Issue(ctx, t, append([]limiter.Request{s.byNumber.For(t.To)}, also...)...)
	if err != nil || code.Fixed {
		return err
	}
	return s.deliver(ctx, code.To, text+code.Digits(), code.Refund)
}

// sendOffer sends one message of a campaign. A refusal is a *limiter.RefusedError.
func (s *smsService) sendOffer(ctx context.Context, typed, text string) error {
	to, err := normalize(typed)
	if err != nil {
		return err
	}
	if _, err := s.campaign.Wait(ctx, "all"); err != nil {
		return err
	}
	res, err := limiter.AllowAll(ctx, s.offers.For(to), s.byNumber.For(to))
	if err != nil {
		return err
	}
	if !res.Allowed {
		return &limiter.RefusedError{Result: res}
	}
	return s.deliver(ctx, to, text, res.Refund)
}

// inDaytime admits n calls between 09:00 and 21:00, and none in the quiet hours.
func inDaytime(n int, zone *time.Location) limiter.RuleFunc {
	return func(_ context.Context, _ string, now time.Time) (limiter.Limit, error) {
		year, month, day := now.In(zone).Date()
		at := func(hour int) time.Time { return time.Date(year, month, day, hour, 0, 0, 0, zone) }
		if !now.Before(at(21)) {
			day++
		}
		return limiter.Between(n, at(9), at(21)).Named("daytime"), nil
	}
}

// deliver sends a message that has been charged, even if the caller has left.
func (s *smsService) deliver(ctx context.Context, to, text string, refund func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	defer cancel()
	if err := s.awaitProvider(ctx, to); err != nil {
		return errors.Join(errNotSent, err, refund(ctx))
	}
	err := s.send(ctx, to, text)
	if errors.Is(err, errNotSent) { // after a timeout, the message may have gone
		return errors.Join(err, refund(ctx))
	}
	return err
}

// awaitProvider returns nil when the provider may be called. No refund gives these two limits back.
func (s *smsService) awaitProvider(ctx context.Context, to string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	res, err := s.attempts.Allow(ctx, to)
	if err != nil {
		return err
	}
	if !res.Allowed {
		return &limiter.RefusedError{Result: res}
	}
	_, err = s.provider.Wait(ctx, "all")
	return err
}

// why lists the limits that refuse a number now.
func (s *smsService) why(ctx context.Context, number string) (reasons []string, err error) {
	for _, read := range []func(context.Context, string) ([]limiter.Usage, error){
		s.byNumber.Usage, s.attempts.Usage, s.signIn.Usage, s.confirm.Usage, s.offers.Usage,
	} {
		usage, err := read(ctx, number)
		if err != nil {
			return nil, err
		}
		for _, u := range usage {
			if u.RetryAfter > 0 && !u.Shadow {
				reasons = append(reasons, fmt.Sprintf("%s (%s): %d of %d used; wait %v", u.Limiter, u.Rule, u.Used, u.Limit, u.RetryAfter))
			}
		}
	}
	return reasons, nil
}

// unlock lets a number get codes again.
func (s *smsService) unlock(ctx context.Context, number string) error {
	return errors.Join(s.signIn.Unlock(ctx, number), s.confirm.Unlock(ctx, number),
		s.byNumber.Reset(ctx, number), s.attempts.Reset(ctx, number))
}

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
	// sms-offers (daytime): 2 of 2 used; wait 1h0m0s
	// <nil> <nil>
}
