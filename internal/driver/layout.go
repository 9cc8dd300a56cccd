package driver

import (
	"errors"
	"strings"
)

// ErrReplica is the error for a server that a Sentinel names as the master, and
// that says it is a replica. It may take writes, but they would be lost.
const ErrReplica = ReplyError("READONLY the server that a Sentinel names as the master is a replica")

var (
	// ErrAskingSentinels marks a failure to get the master's address, so its cause is a Sentinel's.
	ErrAskingSentinels = errors.New("no Sentinel named the master")
	// ErrUnknownMaster marks a Sentinel's answer that it has no master of that name.
	ErrUnknownMaster = errors.New("no Sentinel knows the master's name")
)

// IsReplicaRole reports whether a field of the reply to HELLO is the role of a
// replica. Dragonfly and Kvrocks use the older word.
func IsReplicaRole(field string) bool { return field == "replica" || field == "slave" }

var errNoEndpoint = Mark(errors.New(`a Cluster node announces "?" as its host: `+
	"set cluster-announce-hostname on it, or change cluster-preferred-endpoint-type"), ErrRejected)

// CheckEndpoint returns an error if addr is what a Cluster announces for a node
// that has no host name. A dial would fail, and look like an outage.
func CheckEndpoint(addr string) error {
	if strings.HasPrefix(addr, "?:") {
		return errNoEndpoint
	}
	return nil
}
