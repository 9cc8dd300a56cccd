package redisstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/limiter/limiter/internal/store"
)

// A marker is a key that says that an update has been applied: see update.lua. It is spent
// once its update has succeeded, if no earlier attempt may have run. Nothing can ask for
// it then, so it is deleted. Any other marker stays until it expires.

// A marker's value is 0 if its update was applied, or one of these. An update's report is the value that it found or wrote.
const (
	halfApplied = 1 // update.lua writes it after a failure
	cancelled   = 2
)

// cancellation returns the job for an update that must be split across shards, though an earlier
// attempt may have run as a whole. It finds the marker of that attempt, or else stops it for good.
func cancellation(m *store.Marker) job {
	nothing := store.Check{Limit: &store.Limit{Key: m.Key}, Subject: m.Subject, Action: store.PayNever}
	tx := &store.Tx{Op: store.Update, Checks: []store.Check{nothing}, Marker: m, From: -store.Forever, To: store.Forever}
	return job{Tx: tx, deadline: store.Forever, hasMarker: true, markerValue: cancelled}
}

// needsMarker reports whether tx may be repeated, and a repeat could change something twice.
// A slot has a name, so freeing it again changes nothing.
func needsMarker(tx *store.Tx) bool {
	return tx.Marker != nil && slices.ContainsFunc(tx.Checks, func(c store.Check) bool { return c.Kind != store.Slots })
}

// addMarker makes the transaction's marker one of the job's keys. The first attempt names it.
func (c *call) addMarker() {
	m := c.Job.Marker
	if m.Key.Name == "" {
		m.Key = store.NewKey(m.Scope, "once."+strconv.FormatUint(rand.Uint64(), 36))
	}
	c.Job.hasMarker = true
	c.SeveralTags = c.SeveralTags || store.HashTagOf(m.Scope, m.Subject) != c.Job.mainKey().hashTag()
}

// deleteMarkers is the operation of a job whose checks have only a key, which it deletes.
const deleteMarkers store.Op = 0

func (j job) isDeletion() bool { return j.Op == deleteMarkers }

const (
	// Spent markers are collected for deleteAfter, so that one job can delete many.
	deleteAfter = time.Second
	// deleteTimeout bounds the deletion of all that were collected. The rest expire.
	deleteTimeout = 2 * time.Second

	markersInJob     = 256
	markersPerWeight = 8   // so many cost Redis about as much as a fixed window
	jobsAtOnce       = 256 // when sharded, a job may have only one marker
)

// spentMarkers are those that wait for their deletion.
type spentMarkers struct {
	mu      sync.Mutex
	list    []spentMarker
	timer   *time.Timer   // set while the list has any
	deleted chan struct{} // closed when the deletions that have started have ended; nil before the first
}

type spentMarker struct {
	key     store.Key
	subject string
}

func (s *Store) spend(m *store.Marker) {
	s.spent.mu.Lock()
	defer s.spent.mu.Unlock()
	if len(s.spent.list) == 0 {
		s.spent.timer = time.AfterFunc(deleteAfter, func() { s.DeleteSpentMarkers() })
	}
	s.spent.list = append(s.spent.list, spentMarker{m.Key, m.Subject})
}

// DeleteSpentMarkers starts to delete them now. It returns a channel that is closed when
// this deletion and all earlier ones have ended, or nil if there has been none.
func (s *Store) DeleteSpentMarkers() <-chan struct{} {
	s.spent.mu.Lock()
	defer s.spent.mu.Unlock()
	list, earlier := s.spent.list, s.spent.deleted
	if len(list) == 0 {
		return earlier
	}
	deleted := make(chan struct{})
	s.spent.list, s.spent.deleted = nil, deleted
	s.spent.timer.Stop()
	go func() {
		defer close(deleted)
		s.delete(list)
		if earlier != nil {
			<-earlier
		}
	}()
	return deleted
}

func (s *Store) delete(markers []spentMarker) {
	within := store.Timeout{Length: deleteTimeout}
	within.Start()
	groups := s.groupForDeletion(markers)
	work := make(chan []spentMarker)
	var senders sync.WaitGroup
	for range min(len(groups), jobsAtOnce) {
		senders.Go(func() {
			for group := range work {
				s.deleteInOneJob(group, within)
			}
		})
	}
	for _, group := range groups {
		work <- group
	}
	close(work)
	senders.Wait()
}

// groupForDeletion returns the markers of each job.
func (s *Store) groupForDeletion(markers []spentMarker) (groups [][]spentMarker) {
	if !s.Sharded() {
		return slices.Collect(slices.Chunk(markers, markersInJob))
	}
	byTag := map[store.HashTag][]spentMarker{}
	for _, m := range markers {
		tag := store.HashTagOf(m.key.Scope, m.subject)
		byTag[tag] = append(byTag[tag], m)
	}
	for _, sameTag := range byTag {
		groups = slices.AppendSeq(groups, slices.Chunk(sameTag, markersInJob))
	}
	return groups
}

// deleteInOneJob ignores a failure, after which the markers expire.
func (s *Store) deleteInOneJob(markers []spentMarker, within store.Timeout) {
	tx := &store.Tx{
		Op: deleteMarkers, Checks: make([]store.Check, len(markers)),
		From: -store.Forever, To: store.Forever, Timeout: within,
	}
	limits := make([]store.Limit, len(markers))
	for i, m := range markers {
		limits[i].Key = m.key
		tx.Checks[i] = store.Check{Limit: &limits[i], Subject: m.subject}
	}
	c := newCall(tx)
	defer c.recycle()
	c.Update = true
	c.Weight = 1 + len(markers)/markersPerWeight
	s.send(context.Background(), c)
}
