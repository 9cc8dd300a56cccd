package driver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestErrorRepliesAreClassifiedByTheirOwnWords(t *testing.T) {
	for reply, want := range map[ReplyError]Fault{
		"NOSCRIPT No matching script.":                                                               NoScript,
		"ERR NOSCRIPT No matching script. Please use EVAL":                                           NoScript,
		"ERR max concurrent connections exceeded":                                                    NotServing,
		"MISCONF Errors writing to the AOF file: No space left on device":                            WritesRefused,
		"=[C]: -1: -MISCONF Redis is configured to save RDB snapshots":                               WritesRefused,
		"NOREPLICAS Not enough good replicas to write.":                                              WritesRefused,
		"ERR ACL failure in script: User MISCONF has no permissions to run the 'set' command":        Other,
		"ASK 1 10.0.0.1:6379":                                                                        Redirected,
		"ERR eval/evalsha command keys must be in same slot":                                         CrossSlot,
		"BUSY Redis is busy running a script.":                                                       NotServing,
		"BUSYKEY Target key name already exists.":                                                    Other,
		"ERR max number of clients reached":                                                          NotServing,
		"READONLY You can't write against a read only replica.":                                      Demoted,
		"@user_script: 9: -READONLY You can't write against a read only replica.":                    Demoted,
		"ERR ACL failure in script: User APP_READONLY has no permissions to run the 'rpush' command": Other,
		"NOPERM User READONLY has no permissions to run the 'evalsha' command":                       Other,
		"NOPERM No permissions to access a key":                                                      KeyDenied,
		"NOPERM this user has no permissions to access one of the keys used as arguments":            KeyDenied,
		"ERR Protocol error: unauthenticated multibulk length":                                       Rejected,
		"WRONGPASS invalid username-password pair or user is disabled.":                              Rejected,
		"ERR Connection refused":                                                                     ShardDown,
		"no upstream host":                                                                           ShardDown,
		"ERR Invalid argument":                                                                       ShardDown,
		"ERR Invalid argument: wrong number of arguments":                                            Other,
		"ERR handle request, slot is not ready, may be offline":                                      ShardDown,
		"ERR handle response, backend conn failure, EOF":                                             ShardDown,
		"ERR no server avaliable":                                                                    ShardDown,
		"ERR no server connection avaliable":                                                         ShardDown,
		"ERR server connection close":                                                                ShardDown,
		"ERR unknown":                                                                                ShardDown,
		"ERR unknown command 'EVALSHA', with args beginning with: '{a:READONLY You can't write}'":    Other,
		"NOPERM User a has no permissions to access the 'rl:{a:same slot}:w1' key":                   KeyDenied,
		"WRONGTYPE rl:{a:same slot}:w1":                                                              Other,
	} {
		assert.Equal(t, want, FaultOf(reply), reply)
		assert.Equal(t, want, FaultOf(MarkNotRun(fmt.Errorf("dial: %w", reply))), reply)
	}
}

func TestOtherErrorsDependOnWhetherAnythingWasSent(t *testing.T) {
	for _, c := range []struct {
		err          error
		sent, notRun Fault
	}{
		{io.EOF, Broken, NotServing},
		{&net.DNSError{Name: "redis-tls", Err: "no such host"}, Broken, NotServing},
		{&net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}, TimedOut, DialTimedOut},
		{context.DeadlineExceeded, TimedOut, DialTimedOut},
		{&net.OpError{Op: "remote error", Err: tls.AlertError(116)}, Rejected, Rejected},
		{&tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}}, Rejected, Rejected},
		{tls.RecordHeaderError{Msg: "first record does not look like a TLS handshake"}, Rejected, Rejected},
		{&net.OpError{Op: "dial", Err: syscall.EMFILE}, Rejected, Rejected},
		{&net.OpError{Op: "dial", Err: syscall.EACCES}, Rejected, Rejected},
		{ErrNoConnections, Rejected, Rejected},
		{Mark(errors.New("exhausted"), ErrPoolFull), PoolFull, PoolFull},
	} {
		assert.Equal(t, c.sent, FaultOf(c.err), c.err)
		assert.Equal(t, c.notRun, FaultOf(MarkNotRun(c.err)), c.err)
	}
}

type clientError string

func (e clientError) Error() string { return string(e) }

func TestAnExplanationNamesTheCauseAndQuotesNoSecret(t *testing.T) {
	d := Driver{ClientError: func(reply ReplyError) error { return clientError(reply) }}
	for reply, want := range map[ReplyError]string{
		"NOAUTH Authentication required.":                                    "password",
		"ERR The user executing the script can't run this command":           "permission",
		"NOPERM User a has no permissions to access the 'rl:{a:secret}' key": "permission",
		"ERR unknown command 'AUTH', with args beginning with: 'secret'":     "unknown command 'AUTH'",
	} {
		err := d.Explain(Mark(clientError(reply), reply))
		assert.ErrorContains(t, err, want)
		var own clientError
		assert.ErrorAs(t, err, &own)
		assert.NotContains(t, err.Error()+own.Error(), "secret")
	}
}

func TestOnlyProofSaysThatACommandNotRun(t *testing.T) {
	for _, err := range []error{
		MarkNotRun(io.EOF), MarkNotRun(Panicked("no token")), ErrPoolFull,
		ReplyError("LOADING Redis is loading the dataset in memory"),
		ReplyError("TRYAGAIN Multiple keys request during rehashing of slot"),
		ReplyError("NOREPLICAS Not enough good replicas to write."),
		ReplyError("NOAUTH Authentication required."),
		ReplyError("NOPERM User a has no permissions to run the 'evalsha' command"),
		ReplyError("OOM command not allowed when used memory > 'maxmemory'."),
		ReplyError("=[C]: -1: -OOM command not allowed when used memory > 'maxmemory'."),
	} {
		assert.True(t, NotRun(err), err)
	}
	for _, err := range []error{
		io.EOF, os.ErrDeadlineExceeded, Panicked("no token"), Mark(errors.New("a hook failed"), ErrRejected),
		ReplyError("ERR Connection timed out"),
		ReplyError("ERR Script attempted to access a non local key in a cluster node"),
		ReplyError("NOPERM User a has no permissions to run the 'decrby' command"),
		ReplyError("ERR ACL failure in script: User OOM has no permissions to run the 'decrby' command"),
	} {
		assert.False(t, NotRun(err), err)
	}
}
