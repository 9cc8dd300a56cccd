package batch

import (
	"slices"
	"time"
)

// A LateAnswer is the answer to a job whose call has failed after it was sent.
type LateAnswer struct {
	// Due is the end of the call's Grace. A client with timeouts of its own can answer later, as when
	// go-redis holds the replies of a pipeline while it follows one command's redirection.
	Due    time.Time
	answer <-chan Answer // closed if the connection has failed
}

// Wait returns the answer when its batch has ended. It reports false if that is an error, or was lost.
func (l *LateAnswer) Wait() (Answer, bool) {
	answer, came := <-l.answer
	return answer, came && answer.Err == nil
}

func (p *pending[J]) lateAnswer() *LateAnswer {
	return &LateAnswer{p.timeoutEnds().Add(p.Grace + readGrace), p.late}
}

// timeoutEnds is the deadline that the call would have without its context.
func (p *pending[J]) timeoutEnds() time.Time { return p.Start.Add(p.Timeout) }

// lastUse returns until when some answer of the worker's batch is of use. It needs n.mu.
//
// The grace follows the call's whole timeout, even if its context ends sooner. But once
// a worker has been abandoned, it follows the context. Otherwise callers with short
// deadlines could leave every connection of the pool waiting for a silent server.
func (n *node[J]) lastUse(w *worker[J]) (last time.Time) {
	sparing := slices.ContainsFunc(n.workers, func(other *worker[J]) bool { return other.abandoned })
	for _, p := range w.calls {
		ends := p.Deadline
		if p.Grace > 0 && p.ctxDeadline && !sparing {
			ends = p.timeoutEnds()
		}
		last = later(last, ends.Add(p.Grace))
	}
	return last
}
