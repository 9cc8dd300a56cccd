package main

import (
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/limiter/limiter"
)

// A ruleUsage is what a tenant has used of one rule of its plan.
type ruleUsage struct {
	Name      string    `json:"name"`
	Rule      string    `json:"rule"`
	Limit     int       `json:"limit"`
	Used      int       `json:"used"` // with the reservations of calls in progress; it can be above Limit
	Remaining int       `json:"remaining"`
	ResetsAt  time.Time `json:"resets_at"` // when Used will be 0
}

// usage answers with the tenant's own limits. It charges none of them, so a tenant
// that is refused can still see why.
func (g *gateway) usage(c *gin.Context) {
	t := g.tenantOf(c.GetHeader)
	if t == nil {
		askForKey(c)
		return
	}
	rules := []ruleUsage{}
	for _, l := range []*limiter.Limiter{t.requests, t.tokens, t.calls} {
		usage, err := l.Usage(c.Request.Context(), t.name)
		if err != nil {
			failToDecide(c.Writer, c.Request, err)
			return
		}
		for _, u := range usage {
			if !u.Shadow {
				rules = append(rules, describe(u))
			}
		}
	}
	c.Header("Cache-Control", "no-store")
	c.JSON(http.StatusOK, gin.H{"tenant": t.name, "limits": rules})
}

func describe(u limiter.Usage) ruleUsage {
	resetsAt := time.Now().Add(u.ResetAfter).Round(time.Second).UTC()
	return ruleUsage{Name: u.Limiter, Rule: u.Rule, Limit: u.Limit, Used: u.Used, Remaining: u.Remaining, ResetsAt: resetsAt}
}
