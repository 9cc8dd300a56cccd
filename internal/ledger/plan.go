package ledger

import (
	"encoding/json"
	"slices"
	"strings"
)

// A plan is an operation on some limits, with the subjects left out. Jobs that
// share a plan share its encoding, and a batch sends it once. It never changes.
type plan struct {
	op     Op
	steps  []step
	keys   []keyShape // one for each step, then the code's
	json   []byte
	weight int
	width  int // of a job's report, without any waits
}

// A step is an entry of a plan.
type step struct {
	Entry      // without its Subject
	twin  bool // shares its key with a step that is charged for both
	at    int  // where its reading begins in a job's report
}

type keyShape struct {
	scope, suffix string
	subject       int // see job.subject
}

// A job is a plan and its subjects.
type job struct {
	plan   *plan
	first  string
	others []string
}

func (j job) subject(i int) string {
	if i == 0 {
		return j.first
	}
	return j.others[i-1]
}

func (j job) Weight() int { return j.plan.weight }

func (j job) Key() string {
	var b strings.Builder
	writeKey(&b, j.plan.keys[0].scope, j.first, "}")
	return b.String()
}

// job returns the job for entries, with a recent plan if one fits.
func (l *Ledger) job(op Op, entries []Entry, code *Code) job {
	type tag struct{ scope, subject string }
	var j job
	tags := make([]tag, 0, 4)
	index := func(scope, subject string) int {
		i := slices.Index(tags, tag{scope, subject})
		if i < 0 {
			if i, tags = len(tags), append(tags, tag{scope, subject}); i == 0 {
				j.first = subject
			} else {
				j.others = append(j.others, subject)
			}
		}
		return i
	}
	subjects := make([]int, 0, 8)
	hash := uint64(op[0])
	for i := range entries {
		e := &entries[i]
		subjects = append(subjects, index(e.Scope, e.Subject))
		hash = (hash + uint64(e.N+e.Span+e.Start)*31 + uint64(e.Cost)) * 0x9e3779b97f4a7c15
	}
	if code != nil {
		subjects = append(subjects, index(code.Scope, code.To))
	}

	if code != nil || op == Refund { // these never repeat
		j.plan = newPlan(op, entries, subjects, code)
		return j
	}
	recent := &l.plans[hash>>32%uint64(len(l.plans))]
	if j.plan = recent.Load(); j.plan == nil || !j.plan.fits(op, entries, subjects) {
		j.plan = newPlan(op, entries, subjects, nil)
		recent.Store(j.plan)
	}
	return j
}

func (p *plan) fits(op Op, entries []Entry, subjects []int) bool {
	if p.op != op || len(p.steps) != len(entries) {
		return false
	}
	for i := range entries {
		e, s := &entries[i], &p.steps[i]
		if e.Limit != s.Limit || e.Cost != s.Cost || e.Role != s.Role || e.Scope != s.Scope || subjects[i] != p.keys[i].subject {
			return false
		}
	}
	return true
}

// luaPlan and luaLimit are a plan as batch.lua reads it. Each field costs Redis
// time, so the usual op, allow, and the usual algorithm, counter, are left out.
type luaPlan struct {
	Op     Op         `json:"op,omitempty"`
	Limits []luaLimit `json:"limits"`
	Silent bool       `json:"silent,omitempty"`
	Direct bool       `json:"direct,omitempty"`
	Twins  bool       `json:"twins,omitempty"`
	Code   *Code      `json:"code,omitempty"`
}

type luaLimit struct {
	Algorithm string   `json:"algorithm,omitempty"`
	N         int64    `json:"n"`
	Amount    int64    `json:"amount,string"` // the cost, as Redis takes it
	Span      int64    `json:"span"`
	Rate      int64    `json:"rate,omitempty"`
	Starts    *int64   `json:"starts,omitempty"`
	Ends      int64    `json:"ends,omitempty"`
	Early     bool     `json:"early,omitempty"`
	Late      bool     `json:"late,omitempty"`
	Shadow    bool     `json:"shadow,omitempty"`
	Gate      bool     `json:"gate,omitempty"`
	Twin      bool     `json:"twin,omitempty"`
	Marked    bool     `json:"marked,omitempty"`
	Receipt   *receipt `json:"receipt,omitempty"`
}

func newPlan(op Op, entries []Entry, subjects []int, code *Code) *plan {
	p := &plan{op: op, steps: make([]step, len(entries)), keys: make([]keyShape, len(entries), len(subjects))}
	lua := luaPlan{Op: op, Limits: make([]luaLimit, len(entries)), Silent: !op.Decides(), Direct: op == Allow, Code: code}
	for i, e := range entries {
		e.Subject = ""
		p.steps[i] = step{Entry: e, at: p.width}
		p.keys[i] = keyShape{e.Scope, e.suffix(), subjects[i]}
		lua.Limits[i] = p.steps[i].lua()
		lua.Direct = lua.Direct && lua.Limits[i].Algorithm == ""
		p.weight += e.weight()
		if p.width += readingWidth; e.marked() {
			p.width++
		}
	}

	// Of the limits on one key, the widest does the charging: it admits whenever
	// another does. Buckets on one key refill at the lowest of their rates.
	for i := range p.steps {
		for k := range p.steps {
			if k == i || p.keys[k] != p.keys[i] {
				continue
			}
			lua.Limits[i].Rate = min(lua.Limits[i].Rate, p.steps[k].Rate)
			if n, other := p.steps[i].N, p.steps[k].N; other > n || other == n && k < i {
				p.steps[i].twin, lua.Limits[i].Twin, lua.Twins, lua.Direct = true, true, true, false
			}
		}
	}

	if code != nil {
		p.keys = append(p.keys, keyShape{code.Scope, code.suffix(), subjects[len(entries)]})
		p.weight += 8
		p.width += 2
	}
	if !op.Decides() {
		p.width = 1
	}
	if op == Allow {
		lua.Op = ""
	}
	p.json, _ = json.Marshal(&lua) // numbers, strings and flags cannot fail
	return p
}

func (e *Entry) lua() luaLimit {
	l := luaLimit{
		N: e.N, Amount: e.Cost, Span: e.Span, Rate: e.Rate,
		Shadow: e.Shadow, Gate: e.gate(), Marked: e.marked(), Receipt: e.receipt,
	}
	switch e.Kind {
	case Window, Cooldown:
	case Between:
		l.Starts, l.Ends, l.Early, l.Late = &e.Start, e.Start+e.Span, e.Early, e.Late
	case Sliding:
		l.Algorithm = "sliding"
	case Bucket:
		l.Algorithm = "bucket"
	}
	return l
}

func (e *Entry) gate() bool { return e.Role == Guess || e.Role == Hold }

// marked reports whether the algorithm gives each charge a mark, for its refund.
func (e *Entry) marked() bool { return e.Kind == Sliding || e.Kind == Bucket }

// weight estimates the entry's cost to Redis, in counters.
func (e *Entry) weight() int {
	switch e.Kind {
	case Sliding:
		return 4 + int(min(e.Cost, 10_000)/16)
	case Bucket:
		return 2
	default:
		return 1
	}
}
