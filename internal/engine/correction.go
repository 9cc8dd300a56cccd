package engine

// A correction is the one refund or settlement of an admission.
type correction struct {
	*delivery
	// costs has a settlement's cost for each request of the decision, or notSettled. It is nil for a refund.
	costs []int64
}

const notSettled = -1

func (c *correction) isRefund() bool { return c.costs == nil }

// correct makes c the admission's correction, unless it has one. It returns the one that holds.
func (a *Admission) correct(c *correction) *correction {
	a.correction.CompareAndSwap(nil, c)
	return a.correction.Load()
}
