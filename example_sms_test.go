package limiter_test

// This file is the service of docs/sms.md. Copy it, and change its package. Example_smsService uses it.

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

var (
	errNotSent   = errors.New("the message was not sent")
	errMaybeSent = errors.New("the message may have been sent")
)

var normalize = phone.Normalizer("CN", "CN") // add the countries that you send to

type smsService struct {
	send                        sendFunc
	signIn, confirm             *limiter.Codes
	byNumber, offers            *limiter.Limiter // messages to each number
	codeAttempts, offerAttempts *limiter.Limiter // calls of the provider for each number
	provider, campaign          *limiter.Limiter // the rate of all workers together
}

// newSMSService gives every limit the options, such as limiter.WithHashedSubjects.
func newSMSService(pool limiter.Pool, secret []byte, zone *time.Location, send sendFunc, opts ...limiter.Option) (*smsService, error) {
	perNumber := append([]limiter.Option{limiter.WithNormalizer(normalize)}, opts...)
	codes := limiter.CodesConfig{
		Secrets: [][]byte{secret},
		Sends:   limiter.Policy{limiter.Daily(5, zone), limiter.Cooldown(time.Minute)},
	}
	s := &smsService{send: send}
	var errs [8]error
	s.signIn, errs[0] = limiter.NewCodes(pool, "login", codes, perNumber...)
	s.confirm, errs[1] = limiter.NewCodes(pool, "confirm", codes, perNumber...)
	s.byNumber, errs[2] = limiter.New(pool, "sms", limiter.Policy{limiter.Daily(10, zone)}, perNumber...)
	s.offers, errs[3] = limiter.New(pool, "sms-offers", limiter.Policy{inDaytime(2, zone)}, perNumber...)
	s.codeAttempts, errs[4] = limiter.New(pool, "sms-code-attempts", limiter.Policy{limiter.Sliding(20, time.Hour)}, perNumber...)
	s.offerAttempts, errs[5] = limiter.New(pool, "sms-offer-attempts", limiter.Policy{limiter.Sliding(3, time.Hour)}, perNumber...)
	// These two have one name, so they share one bucket.
	s.provider, errs[6] = limiter.New(pool, "sms-provider", limiter.Policy{limiter.Bucket(40, time.Second, 10)}, opts...)
	s.campaign, errs[7] = limiter.New(pool, "sms-provider", limiter.Policy{limiter.Bucket(40, time.Second, 1)}, opts...)
	return s, errors.Join(errs[:]...)
}

// sendCode sends a code of s.signIn or s.confirm, after the text. A refusal is a *limiter.RefusedError.
func (s *smsService) sendCode(ctx context.Context, codes *limiter.Codes, t limiter.Target, text string, also ...limiter.Request) error {
	code, err := codes.Issue(ctx, t, append([]limiter.Request{s.byNumber.For(t.To)}, also...)...)
	if err != nil || code.Fixed {
		return err
	}
	waiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if _, err := s.provider.Wait(waiting, "all"); err != nil {
		return errors.Join(err, code.Refund(ctx))
	}
	return s.deliver(ctx, code.To, text+code.Digits(), s.codeAttempts, code.Refund)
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
	return s.deliver(ctx, to, text, s.offerAttempts, res.Refund)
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
func (s *smsService) deliver(ctx context.Context, to, text string, attempts *limiter.Limiter, refund func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	res, err := attempts.Allow(ctx, to)
	if err != nil {
		return errors.Join(err, refund(ctx))
	}
	if !res.Allowed {
		return errors.Join(&limiter.RefusedError{Result: res}, refund(ctx))
	}
	switch err := s.send(ctx, to, text); {
	case errors.Is(err, errNotSent):
		return errors.Join(err, refund(ctx))
	case err != nil: // as after a timeout
		return errors.Join(errMaybeSent, err)
	}
	return nil
}

// why lists the number's own limits that refuse it a code now.
func (s *smsService) why(ctx context.Context, number string) (reasons []string, err error) {
	for _, read := range []func(context.Context, string) ([]limiter.Usage, error){
		s.byNumber.Usage, s.codeAttempts.Usage, s.signIn.Usage, s.confirm.Usage,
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

// unlock clears those limits.
func (s *smsService) unlock(ctx context.Context, number string) error {
	return errors.Join(s.signIn.Unlock(ctx, number), s.confirm.Unlock(ctx, number),
		s.byNumber.Reset(ctx, number), s.codeAttempts.Reset(ctx, number))
}
