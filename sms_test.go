package limiter_test

// These tests hold the service of example_sms_test.go to what docs/sms.md says of it.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
)

// A fakeProvider keeps the time of each call, and answers it with err.
type fakeProvider struct {
	mu    sync.Mutex
	calls []time.Time
	err   error
}

func (p *fakeProvider) send(context.Context, string, string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = append(p.calls, time.Now())
	return p.err
}

// withSMS runs a test on a fake clock, which starts at 09:00 in Shanghai. Each call of
// newService makes another worker on the same pool.
func withSMS(t *testing.T, test func(t *testing.T, newService func() *smsService, provider *fakeProvider)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour)
		pool, secret, provider := memory.NewPool(), randomSecret(), new(fakeProvider)
		test(t, func() *smsService { return must(newSMSService(pool, secret, shanghai, provider.send)) }, provider)
	})
}

var owner = limiter.Target{To: "135 1234 5678"}

func TestANumberGetsTenMessagesADayOfAllKinds(t *testing.T) {
	withSMS(t, func(t *testing.T, newService func() *smsService, provider *fakeProvider) {
		sms := newService()
		for range 30 {
			_ = sms.sendCode(t.Context(), sms.signIn, owner, "")
			_ = sms.sendOffer(t.Context(), "0086 13512345678", "")
			time.Sleep(time.Minute)
		}
		assert.Len(t, provider.calls, 7, "strangers and campaigns leave three for payments")
		for range 30 {
			_ = sms.sendCode(t.Context(), sms.confirm, limiter.Target{To: "+8613512345678"}, "")
			time.Sleep(time.Minute)
		}
		assert.Len(t, provider.calls, 10)

		assert.Contains(t, must(sms.why(t.Context(), owner.To))[0], "sms (daily): 10 of 10 used")
		require.NoError(t, sms.unlock(t.Context(), owner.To))
		assert.NoError(t, sms.sendCode(t.Context(), sms.signIn, owner, ""))
	})
}

func TestOffersWaitForTheEndOfTheQuietHoursAndCodesDoNot(t *testing.T) {
	withSMS(t, func(t *testing.T, newService func() *smsService, _ *fakeProvider) {
		sms := newService()
		for _, step := range []struct{ sleep, wait time.Duration }{
			{12*time.Hour - time.Minute, 0}, // 20:59
			{time.Minute, 12 * time.Hour},
			{4 * time.Hour, 8 * time.Hour},
			{8*time.Hour - time.Minute, time.Minute},
			{time.Minute, 0}, // 09:00
		} {
			time.Sleep(step.sleep)
			refused := new(limiter.RefusedError)
			if err := sms.sendOffer(t.Context(), owner.To, ""); err != nil {
				require.ErrorAs(t, err, &refused)
			}
			assert.Equal(t, step.wait, refused.Result.RetryAfter)
			assert.NoError(t, sms.sendCode(t.Context(), sms.signIn, owner, ""))
		}
	})
}

func TestWorkersKeepTheProvidersRateAndCodesPassACampaign(t *testing.T) {
	withSMS(t, func(t *testing.T, newService func() *smsService, provider *fakeProvider) {
		var workers sync.WaitGroup
		for worker := range 4 {
			sms := newService()
			for i := range 250 {
				workers.Go(func() { assert.NoError(t, sms.sendOffer(t.Context(), fmt.Sprintf("136%04d%04d", worker, i), "")) })
			}
		}
		time.Sleep(5 * time.Second)
		sms := newService()
		for i := range 350 { // 35 a second
			workers.Go(func() {
				began := time.Now()
				assert.NoError(t, sms.sendCode(t.Context(), sms.signIn, limiter.Target{To: fmt.Sprintf("137%08d", i)}, ""))
				assert.Equal(t, began, time.Now(), "a code does not wait")
			})
			time.Sleep(time.Second / 35)
		}
		for i := range 50 { // all at once
			workers.Go(func() {
				assert.NoError(t, sms.sendCode(t.Context(), sms.signIn, limiter.Target{To: fmt.Sprintf("138%08d", i)}, ""))
			})
		}
		workers.Wait()

		calls := provider.calls
		require.Len(t, calls, 1400)
		for i := 50; i < len(calls); i++ {
			require.Greater(t, calls[i].Sub(calls[i-50]), time.Second, "51 calls in a second")
		}
		assert.Less(t, calls[len(calls)-1].Sub(calls[0]), 35*time.Second, "the rate is reached")
	})
}

func TestOnlyAMessageThatWasNotSentIsRefundedAndItsAttemptIsNot(t *testing.T) {
	for failure, calls := range map[error]int{errNotSent: 20, errors.New("timed out"): 5} {
		withSMS(t, func(t *testing.T, newService func() *smsService, provider *fakeProvider) {
			sms := newService()
			provider.err = failure
			assert.NotEqual(t, errors.Is(failure, errNotSent), errors.Is(sms.sendCode(t.Context(), sms.signIn, owner, ""), errMaybeSent))
			for range 700 {
				require.Error(t, sms.sendCode(t.Context(), sms.signIn, owner, ""))
				time.Sleep(5 * time.Second)
			}
			assert.Len(t, provider.calls, calls)
			assert.Equal(t, errors.Is(failure, errNotSent), must(sms.byNumber.Usage(t.Context(), owner.To))[0].Used == 0)

			provider.err = nil
			require.NoError(t, sms.unlock(t.Context(), owner.To))
			assert.NoError(t, sms.sendCode(t.Context(), sms.signIn, owner, ""))
		})
	}
}

func TestARejectedOfferTakesNoAttemptFromCodes(t *testing.T) {
	withSMS(t, func(t *testing.T, newService func() *smsService, provider *fakeProvider) {
		sms := newService()
		provider.err = errNotSent
		for range 30 {
			require.Error(t, sms.sendOffer(t.Context(), owner.To, ""))
		}
		assert.Len(t, provider.calls, 3)
		provider.err = nil
		assert.NoError(t, sms.sendCode(t.Context(), sms.signIn, owner, ""))
	})
}

func TestACodeThatWouldWaitTooLongIsRefunded(t *testing.T) {
	withSMS(t, func(t *testing.T, newService func() *smsService, provider *fakeProvider) {
		sms := newService()
		require.NoError(t, sms.provider.Charge(t.Context(), "all", 1000))
		assert.ErrorIs(t, sms.sendCode(t.Context(), sms.signIn, owner, ""), context.DeadlineExceeded)
		assert.Empty(t, provider.calls)
		assert.Zero(t, must(sms.byNumber.Usage(t.Context(), owner.To))[0].Used)
	})
}
