package integration

import (
	"errors"
	"fmt"
	"math/rand/v2"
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
)

// Callers reserve, hold, settle and try again, while connections are refused, broken and silenced.
func TestASoakChargesExactlyWhatCallersWereToldAndLeavesNoSlot(t *testing.T) {
	withEachClient(t, func(t *testing.T, c client) {
		t.Run("one server", func(t *testing.T) {
			checkNoGoroutineIsLeft(t)
			s := &updateSoak{servers: nodes{redistest.Start(t)}}
			s.run(t, c.single(t, settings{dial: s.network.dial}, s.servers[0].Addr).pool, func() { time.Sleep(time.Millisecond) })
		})
		t.Run("a Cluster that is resharding", func(t *testing.T) {
			checkNoGoroutineIsLeft(t)
			s := &updateSoak{servers: startCluster(t, 3, 0, "60000")}
			moved := map[int]bool{}
			s.run(t, c.cluster(t, settings{dial: s.network.dial}, s.servers[0].Addr).pool, func() { s.moveABusySlot(moved) })
			assert.NotEmpty(t, moved)
		})
	})
}

const (
	soakReserve = 1000
	soakLease   = 600 * time.Millisecond
	soakSlots   = 10_000
)

// The counter that migrates is a Between. A Window whose first call is in progress
// during a slow migration cannot be refunded: see "Cluster" in docs/deploying.md.
var (
	soakCalendar = limiter.Between(1e12, time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour))
	soakWindow   = limiter.Window(1e12, 24*time.Hour)
)

type updateSoak struct {
	network network
	servers nodes
	payers  [24]payer
	stopped atomic.Bool
}

// A payer makes one call after another, for a tenant of its own. After a call that
// ends with an error it takes a new tenant, so that each has at most one such call.
type payer struct {
	// Both limiters count the same tokens, and on a Cluster they are on any two shards.
	calls, quota *limiter.Limiter
	lease        time.Duration
	random       *rand.Rand
	tenant       atomic.Pointer[string]
	bills        []bill
	mended       int // the settlements and refunds that held at a later try
}

// A bill is what a payer was told about one tenant.
type bill struct {
	tenant string
	told   int
	// The last call cost one of these.
	last []int
	// undecided says that the last decision got an error, so it may have a slot that nobody knows.
	undecided bool
}

// run makes calls and faults, and calls meanwhile again and again.
func (s *updateSoak) run(t *testing.T, pool limiter.Pool, meanwhile func()) {
	var running sync.WaitGroup
	defer running.Wait()
	defer s.stopped.Store(true)
	for i := range s.payers {
		p := &s.payers[i]
		// Only a release can free the slot of a long lease.
		p.lease = []time.Duration{soakLease, time.Hour}[i%2]
		p.random = rand.New(rand.NewPCG(*soakSeed, uint64(i)))
		timeout := limiter.WithTimeout([]time.Duration{50 * time.Millisecond, 200 * time.Millisecond, time.Second}[i%3])
		p.calls = build(t, pool, "calls", limiter.Policy{soakCalendar, limiter.Concurrent(soakSlots, p.lease)}, timeout)
		p.quota = build(t, pool, "quota", limiter.Policy{soakWindow}, timeout)
		running.Go(func() {
			for n := 0; !s.stopped.Load(); n++ {
				p.bills = append(p.bills, p.callUntilError(fmt.Sprint(i, "-", n), &s.stopped))
			}
		})
	}
	running.Go(s.makeFaults)
	for !s.stopped.Load() {
		meanwhile()
	}
	running.Wait()
	s.audit(t, pool)
}

func (p *payer) callUntilError(tenant string, stopped *atomic.Bool) bill {
	p.tenant.Store(&tenant)
	b := bill{tenant: tenant, last: []int{0}}
	for !stopped.Load() {
		res, err := limiter.AllowAll(ctx, p.calls.For(tenant).Cost(soakReserve), p.quota.For(tenant).Cost(soakReserve))
		if err != nil {
			time.Sleep(20 * time.Millisecond)
			b.last, b.undecided = []int{0, soakReserve}, true
			return b
		}
		cost, err := p.work(tenant, res)
		if err != nil {
			b.last = []int{cost, soakReserve}
			return b
		}
		b.told += cost
	}
	return b
}

// work holds an admitted call's slot for a while, and then settles or refunds it.
func (p *payer) work(tenant string, res limiter.Result) (cost int, err error) {
	release := res.Hold(ctx)
	defer release()
	time.Sleep(time.Millisecond << p.random.IntN(10))
	if p.random.IntN(2) == 0 {
		release()
	}

	finish := func() error { return res.Refund(ctx) }
	if p.random.IntN(4) > 0 {
		cost = p.random.IntN(2 * soakReserve)
		finish = func() error { return res.Settle(ctx, p.calls.For(tenant).Cost(cost), p.quota.For(tenant).Cost(cost)) }
	}
	err = finish()
	for tries := 1; errors.Is(err, limiter.ErrUnavailable) && tries < 20; tries++ {
		time.Sleep(40 * time.Millisecond)
		if err = finish(); err == nil {
			p.mended++
		}
	}
	return cost, err
}

// makeFaults stops the soak when its time is over. None of the faults loses data.
func (s *updateSoak) makeFaults() {
	defer s.stopped.Store(true)
	random := rand.New(rand.NewPCG(*soakSeed, uint64(len(s.payers))))
	pause := func() { time.Sleep(time.Duration(100+random.IntN(300)) * time.Millisecond) }
	faults := []func(){
		s.network.breakAll,
		func() { s.network.refusing.Store(true); s.network.breakAll(); pause(); s.network.refusing.Store(false) },
		func() { s.network.silent.Store(true); pause(); s.network.silent.Store(false) },
		func() { s.network.losing.Store(true); time.Sleep(20 * time.Millisecond); s.network.losing.Store(false) },
		func() { // what was sent runs late
			server := s.servers[random.IntN(len(s.servers))]
			server.Signal(syscall.SIGSTOP)
			pause()
			server.Signal(syscall.SIGCONT)
		},
	}
	for began := time.Now(); time.Since(began) < *soakLength; {
		for _, i := range random.Perm(len(faults)) {
			pause()
			faults[i]()
		}
	}
}

// moveABusySlot moves the hash slot of a payer's tenant to the last node. Slots move
// only that way, so that no node's stale claim has the newer epoch.
func (s *updateSoak) moveABusySlot(moved map[int]bool) {
	time.Sleep(time.Millisecond)
	tenant := s.payers[rand.IntN(len(s.payers))].tenant.Load()
	if tenant == nil {
		return
	}
	slot := redisc.Slot("calls:" + *tenant)
	from, to := s.servers[slot*len(s.servers)/redisc.HashSlots], s.servers[len(s.servers)-1]
	if from != to && !moved[slot] {
		moved[slot] = true
		migrate(slot, from, to, func() { time.Sleep(20 * time.Millisecond) })
	}
}

func (s *updateSoak) audit(t *testing.T, pool limiter.Pool) {
	patient := limiter.WithTimeout(patience)
	calls := build(t, pool, "calls", limiter.Policy{soakCalendar}, patient)
	quota := build(t, pool, "quota", limiter.Policy{soakWindow}, patient)
	slots := build(t, pool, "calls", limiter.Policy{limiter.Concurrent(soakSlots, time.Hour)}, patient)
	s.network.breakAll() // some connections are silent for good
	time.Sleep(soakLease)

	var tokens, mended, inDoubt int
	for i := range s.payers {
		p := &s.payers[i]
		mended += p.mended
		for _, b := range p.bills {
			for _, l := range []*limiter.Limiter{calls, quota} {
				require.Contains(t, b.last, usedOnceServed(t, l, b.tenant)-b.told, "%+v", b)
			}
			unknownSlots := 0
			if b.undecided && p.lease > soakLease {
				unknownSlots = 1
			}
			eventually(t, fmt.Sprintf("the slots of %+v are free", b), func() bool { return usedOnceServed(t, slots, b.tenant) <= unknownSlots })
			tokens += b.told
			if !b.undecided && !slices.Equal(b.last, []int{0}) {
				inDoubt++
			}
		}
	}
	assert.Positive(t, tokens)
	assert.Positive(t, mended)
	t.Logf("%d tokens were billed; %d settlements and refunds held at a later try, and %d ended with an error", tokens, mended, inDoubt)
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
