package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mna/redisc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/storetest"
)

// Callers reserve, work and settle, with the request's context and no loop. A ledger keeps what they owe.
func TestASoakBillsExactlyWhatTheLedgerSaysAndLeavesNoSlot(t *testing.T) {
	withEachClient(t, func(t *testing.T, c client) {
		t.Run("one server", func(t *testing.T) {
			checkNoGoroutineIsLeft(t)
			s := newBillingSoak(t, nodes{redistest.Start(t)})
			addr := s.servers[0].Addr
			s.run(c.single(t, settings{dial: s.network.dial}, addr).pool, c.single(t, settings{}, addr).pool, func() {})
		})
		t.Run("a Cluster that is resharding", func(t *testing.T) {
			checkNoGoroutineIsLeft(t)
			newBillingSoak(t, startCluster(t, 3, 0, "60000")).runWhileResharding(c)
		})
		t.Run("that Cluster, with three levels under one shard key", func(t *testing.T) {
			checkNoGoroutineIsLeft(t)
			s := newBillingSoak(t, startCluster(t, 3, 0, "60000"))
			s.hasShardKey = true
			s.runWhileResharding(c)
			assert.Positive(t, s.comparisons.Load())
		})
	})
}

const (
	soakReserve = 1000
	soakLease   = 600 * time.Millisecond
	soakSlots   = 10_000
)

var (
	soakCalendar = limiter.Between(1e12, time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour))
	soakWindow   = limiter.Window(1e12, 24*time.Hour)
)

type billingSoak struct {
	t       *testing.T
	network network
	servers nodes
	payers  [24]payer
	stopped atomic.Bool
	// hasShardKey says that each tenant has three levels, and is their shard key.
	hasShardKey bool
	// desk has the counters of both limiters, on another pool, whose connections have no faults.
	desk []*limiter.Limiter
	// unanswered has the tenants for whom a reply was lost or slow, since their last admission began.
	unanswered sync.Map
	changing   sync.Mutex // a restart or a migration

	resets, failedUpdates, comparisons atomic.Int64
}

func newBillingSoak(t *testing.T, servers nodes) *billingSoak {
	s := &billingSoak{t: t, servers: servers}
	tenantInKey := regexp.MustCompile(`tenant-\d+-\d+`)
	s.network.unanswered = func(written []byte) {
		for _, tenant := range tenantInKey.FindAll(written, -1) {
			s.unanswered.Store(string(tenant), nil)
		}
	}
	return s
}

// build makes a limiter, with the soak's shard key.
func (s *billingSoak) build(pool limiter.Pool, name string, timeout time.Duration, policy ...limiter.Rule) *limiter.Limiter {
	opts := []limiter.Option{limiter.WithTimeout(timeout)}
	if s.hasShardKey {
		opts = append(opts, storetest.ByTenant())
	}
	return build(s.t, pool, name, policy, opts...)
}

func (s *billingSoak) subjectsOf(tenant string) []string {
	if s.hasShardKey {
		return levelsOf(tenant)
	}
	return []string{tenant}
}

// requests returns a request to each limiter, for each of the tenant's subjects.
func (s *billingSoak) requests(limiters []*limiter.Limiter, tenant string, cost int) (all []limiter.Request) {
	for _, subject := range s.subjectsOf(tenant) {
		for _, l := range limiters {
			all = append(all, l.For(subject).Cost(cost))
		}
	}
	return all
}

// A payer makes one call after another, for a tenant of its own. After an admission that
// ends with an error it takes a new tenant, so that each has at most one such admission.
type payer struct {
	*billingSoak
	// Both limiters count the same tokens. On a Cluster, with no shard key, they are on any two shards.
	limiters  []*limiter.Limiter
	random    *rand.Rand
	tenant    atomic.Pointer[string]
	resetting sync.Mutex // the desk resets one counter at a time
	ledger    []*account
}

// An account is what one tenant owes.
type account struct {
	tenant string
	owed   int
	failed bool // its last admission got an error
	// excessPending says that an excess may arrive at any time, so a reset could come before or after it.
	excessPending bool
}

func (s *billingSoak) runWhileResharding(c client) {
	addr, moved := s.servers[0].Addr, map[int]bool{}
	s.run(c.cluster(s.t, settings{dial: s.network.dial}, addr).pool, c.cluster(s.t, settings{}, addr).pool, func() { s.moveABusySlot(moved) })
	assert.NotEmpty(s.t, moved)
}

// run makes calls and faults, and calls meanwhile again and again.
func (s *billingSoak) run(pool, deskPool limiter.Pool, meanwhile func()) {
	s.desk = []*limiter.Limiter{s.build(deskPool, "calls", patience, soakCalendar), s.build(deskPool, "quota", patience, soakWindow)}
	var running sync.WaitGroup
	defer running.Wait()
	defer s.stopped.Store(true)
	for i := range s.payers {
		p := &s.payers[i]
		p.billingSoak = s
		p.random = rand.New(rand.NewPCG(*soakSeed, uint64(i)))
		lease := []time.Duration{soakLease, time.Hour}[i%2] // only a release can free the slot of a long lease
		timeout := []time.Duration{50 * time.Millisecond, 200 * time.Millisecond, time.Second}[i%3]
		p.limiters = []*limiter.Limiter{
			s.build(pool, "calls", timeout, soakCalendar, limiter.Concurrent(soakSlots, lease)), s.build(pool, "quota", timeout, soakWindow),
		}
		running.Go(func() { p.pay(i) })
		if s.hasShardKey {
			running.Go(p.watchLevels)
		}
	}
	running.Go(s.makeFaults)
	for !s.stopped.Load() {
		time.Sleep(time.Millisecond)
		meanwhile()
	}
	running.Wait()
	flush(s.t, pool)
	s.audit(deskPool)
}

func (p *payer) pay(id int) {
	for n := 0; !p.stopped.Load(); n++ {
		a := &account{tenant: fmt.Sprintf("tenant-%d-%d", id, n)}
		p.tenant.Store(&a.tenant)
		p.ledger = append(p.ledger, a)
		for !a.failed && !p.stopped.Load() {
			p.serve(a)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// serve serves one request. One client in four hangs up, during the admission or the work.
func (p *payer) serve(a *account) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if p.random.IntN(4) == 0 {
		defer time.AfterFunc(20*time.Microsecond<<p.random.IntN(12), hangUp).Stop()
	}
	p.unanswered.Delete(a.tenant)
	res, err := limiter.AllowAll(ctx, p.requests(p.limiters, a.tenant, soakReserve)...)
	if err != nil {
		a.failed = true
		return
	}
	release := res.Hold(ctx)
	defer release()

	wasReset := p.work(a)
	cost := 0
	if p.random.IntN(4) == 0 {
		err = res.Refund(ctx)
	} else {
		cost = p.random.IntN(2 * soakReserve)
		err = res.Settle(ctx, p.requests(p.limiters, a.tenant, cost)...)
	}
	if err != nil {
		assert.ErrorIs(p.t, err, limiter.ErrUnavailable)
		p.failedUpdates.Add(1)
		a.excessPending = a.excessPending || cost > soakReserve
	}
	if wasReset {
		cost = max(cost-soakReserve, 0) // the reservation is gone, and only an excess is charged
	}
	a.owed += cost
}

// work takes a while. Now and then the support desk resets the tenant meanwhile, who then makes another call.
func (p *payer) work(a *account) (wasReset bool) {
	time.Sleep(time.Millisecond << p.random.IntN(9))
	if a.excessPending || p.random.IntN(8) > 0 {
		return false
	}
	p.reset(a.tenant)
	a.owed = 0
	p.serve(a)
	return true
}

func (p *payer) reset(tenant string) {
	p.resetting.Lock()
	defer p.resetting.Unlock()
	for _, subject := range p.subjectsOf(tenant) {
		for _, l := range p.desk {
			eventually(p.t, "the reset is done", func() bool { return l.Reset(ctx, subject) == nil })
		}
	}
	p.resets.Add(1)
}

// watchLevels compares the levels of the payer's tenant, while its calls go on.
func (p *payer) watchLevels() {
	for ; !p.stopped.Load(); time.Sleep(10 * time.Millisecond) {
		p.resetting.Lock()
		if tenant := p.tenant.Load(); tenant != nil {
			p.compareLevels(*tenant)
		}
		p.resetting.Unlock()
	}
}

// compareLevels reads all of a tenant's counters at one moment, and reports whether Redis answered.
func (s *billingSoak) compareLevels(tenant string) bool {
	res, err := limiter.PeekAll(ctx, s.requests(s.desk, tenant, 1)...)
	if err != nil {
		return false
	}
	for _, status := range res.Rules {
		assert.Equal(s.t, res.Rules[0].Remaining, status.Remaining, "the levels of %s disagree", tenant)
	}
	s.comparisons.Add(1)
	return true
}

// makeFaults stops the soak when its time is over. None of the faults loses data.
func (s *billingSoak) makeFaults() {
	defer s.stopped.Store(true)
	random := rand.New(rand.NewPCG(*soakSeed, uint64(len(s.payers))))
	pause := func() { time.Sleep(time.Duration(100+random.IntN(300)) * time.Millisecond) }
	anyServer := func() *redistest.Server { return s.servers[random.IntN(len(s.servers))] }
	faults := []func(){
		s.network.breakAll,
		func() { s.network.refusing.Store(true); s.network.breakAll(); pause(); s.network.refusing.Store(false) },
		func() { s.network.silent.Store(true); pause(); s.network.silent.Store(false) },
		func() { s.network.losing.Store(true); time.Sleep(20 * time.Millisecond); s.network.losing.Store(false) },
		func() { // what was sent runs late
			server := anyServer()
			server.Signal(syscall.SIGSTOP)
			pause()
			server.Signal(syscall.SIGCONT)
		},
		func() { s.restart(anyServer()) },
	}
	for began := time.Now(); time.Since(began) < *soakLength; {
		for _, i := range random.Perm(len(faults)) {
			pause()
			faults[i]()
		}
	}
}

// restart restarts a server, which keeps its data.
func (s *billingSoak) restart(server *redistest.Server) {
	s.changing.Lock()
	defer s.changing.Unlock()
	_, _ = server.Try("SHUTDOWN", "SAVE") // it hangs up, with no reply
	server.Restart()
	eventually(s.t, "the server is back", func() bool {
		return says(server, "PONG", "PING") && (len(s.servers) == 1 || says(server, "cluster_state:ok", "CLUSTER", "INFO"))
	})
}

// moveABusySlot moves a hash slot of a payer's tenant to the last node. Slots move
// only that way, so that no node's stale claim has the newer epoch.
func (s *billingSoak) moveABusySlot(moved map[int]bool) {
	s.changing.Lock()
	defer s.changing.Unlock()
	tenant := s.payers[rand.IntN(len(s.payers))].tenant.Load()
	if tenant == nil {
		return
	}
	hashTag := *tenant
	if !s.hasShardKey {
		hashTag = []string{"calls:", "quota:"}[rand.IntN(2)] + *tenant
	}
	slot := redisc.Slot(hashTag)
	from, to := s.servers[slot*len(s.servers)/redisc.HashSlots], s.servers[len(s.servers)-1]
	if from != to && !moved[slot] {
		moved[slot] = true
		migrate(slot, from, to, func() { time.Sleep(20 * time.Millisecond) })
	}
}

// audit compares each counter with the ledger. Only an admission that was not answered in time may have added to it.
func (s *billingSoak) audit(deskPool limiter.Pool) {
	t := s.t
	slots := s.build(deskPool, "calls", patience, limiter.Concurrent(soakSlots, time.Hour))
	s.network.breakAll() // some connections are silent for good
	var billed, failed, inDoubt int
	for i := range s.payers {
		for _, a := range s.payers[i].ledger {
			allowed, unknownSlots := []int{a.owed}, 0
			if _, unanswered := s.unanswered.Load(a.tenant); a.failed && unanswered {
				allowed, unknownSlots = []int{a.owed, a.owed + soakReserve}, 1
				inDoubt++
			}
			for _, subject := range s.subjectsOf(a.tenant) {
				s.checkBill(a, subject, allowed)
				eventually(t, fmt.Sprintf("the slots of %+v are free", a), func() bool { return usedOnceServed(t, slots, subject) <= unknownSlots })
			}
			if s.hasShardKey { // even an admission in doubt was charged to all the levels, or to none
				eventually(t, "Redis is found", func() bool { return s.compareLevels(a.tenant) })
			}
			billed += a.owed
			if a.failed {
				failed++
			}
		}
	}
	assert.Positive(t, billed)
	assert.Positive(t, s.resets.Load())
	assert.Positive(t, s.failedUpdates.Load())
	assert.Greater(t, failed, inDoubt)
	t.Logf("%d tokens were billed, with %d resets; %d settlements and refunds were delivered after an error; %d admissions failed, %d of them with no timely reply",
		billed, s.resets.Load(), s.failedUpdates.Load(), failed, inDoubt)
}

// checkBill checks that each of a subject's counters has one of the allowed amounts.
func (s *billingSoak) checkBill(a *account, subject string, allowed []int) {
	for _, l := range s.desk {
		isRight := func() bool { return slices.Contains(allowed, usedOnceServed(s.t, l, subject)) }
		if a.failed { // go-redis can hold a reply for longer than Flush waits, and it must be refunded all the same
			eventually(s.t, fmt.Sprintf("%+v has paid one of %v", a, allowed), isRight)
		}
		require.True(s.t, isRight(), "%+v", a)
	}
}

// usedOnceServed is used, for a pool that may not have found Redis again yet.
func usedOnceServed(t *testing.T, l *limiter.Limiter, subject string) (n int) {
	eventually(t, "Redis is found", func() bool {
		res, err := l.Peek(ctx, subject)
		n = res.Limit - res.Remaining
		return err == nil
	})
	return n
}
