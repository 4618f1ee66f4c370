package guard

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A request is one command, and then its outcome.
type request struct {
	key    string // routes it in a Cluster
	args   []any
	asking bool
	node   *node // where it last went
	reply  any
	err    error
}

// A link is one connection, with the dialer and login of the application's client. A lease is bound
// to its connection, which a pool would close when it pleases. Nor do the pool's timeouts, retries
// and replica reads suit a lease.
type link struct {
	conn    *patientConn
	client  *redis.Client
	epoch   int64
	unwatch func() bool
}

// A patientConn times out on silence, so a large value may take as long as it needs.
type patientConn struct {
	net.Conn
	patience time.Duration
}

func (c *patientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.patience)) // if this fails, so does the read
	n, err := c.Conn.Read(p)
	if n == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
		// It may be this process that stood still, with the reply waiting.
		_ = c.SetReadDeadline(time.Now().Add(c.patience / 20))
		return c.Conn.Read(p)
	}
	return n, err
}

func (c *patientConn) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		_ = c.SetWriteDeadline(time.Now().Add(c.patience))
		n, err = c.Conn.Write(p[written:min(written+64<<10, len(p))])
	}
	return written, err
}

// dial opens a link that closes when life ends.
func dial(life context.Context, like *redis.Options, addr string, dialTimeout, patience time.Duration) (*link, error) {
	ctx, cancel := context.WithTimeout(life, dialTimeout)
	defer cancel()
	raw, err := like.Dialer(ctx, like.Network, addr)
	if err != nil {
		return nil, err
	}
	conn := &patientConn{raw, patience}
	var used atomic.Bool
	client := redis.NewClient(&redis.Options{
		Addr: addr,
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return conn, nil
		},
		Protocol: 2, PoolSize: 1, PipelinePoolSize: -1, MaxRetries: -1, DialerRetries: 1,
		ReadTimeout: -2, WriteTimeout: -2, ConnMaxIdleTime: -1, DisableIdentity: true,

		ClientName: like.ClientName, DB: like.DB, OnConnect: like.OnConnect,
		Username: like.Username, Password: like.Password, AuthEmptyPassword: like.AuthEmptyPassword,
		CredentialsProvider:          like.CredentialsProvider,
		CredentialsProviderContext:   like.CredentialsProviderContext,
		StreamingCredentialsProvider: like.StreamingCredentialsProvider,
	})
	return &link{conn: conn, client: client, unwatch: context.AfterFunc(life, func() { _ = raw.Close() })}, nil
}

// exchange sends the requests in one write. Its error is the connection's; each request has its own.
func (l *link) exchange(ctx context.Context, requests ...*request) error {
	pipeline := l.client.Pipeline()
	commands := make([]*redis.Cmd, len(requests))
	for i, r := range requests {
		if r.asking {
			pipeline.Do(ctx, "asking")
		}
		commands[i] = pipeline.Do(ctx, r.args...)
	}
	_, _ = pipeline.Exec(ctx) // it leaves its error in the commands
	for i, r := range requests {
		r.reply, r.err = commands[i].Result()
		if r.err != nil && !refusedWith(r.err) {
			return r.err
		}
	}
	return nil
}

func (l *link) close() {
	if l != nil {
		l.unwatch()
		_, _ = l.client.Close(), l.conn.Close()
	}
}
