package guard

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// lanes is how many pipelines may be under way to a primary, so that a request seldom waits for
	// the round trip of another.
	lanes = 4
	// tick is how often a primary is asked for its term, which also keeps connections from idling.
	tick = 500 * time.Millisecond
	// slowDial bounds a dial that no caller waits for.
	slowDial = 10 * time.Second
)

var errRetired = errors.New("the server is no longer a primary")

// A node is one primary, or whichever server the Sentinels name.
type node struct {
	g      *Guard
	addr   string
	like   *redis.Options
	born   time.Time
	life   context.Context
	retire context.CancelFunc
	work   signal
	// epoch grows when the primary is replaced. Older links may still lead to its predecessor.
	epoch    atomic.Int64
	routeKey atomic.Int64
	listener sync.Once

	mu      sync.Mutex
	queue   []*job
	down    error
	term    string
	listed  bool // the driver has named it as a primary
	recent  recent
	waiting map[*mailbox]string // a key that each waits for
}

type job struct {
	requests []*request
	done     chan struct{}
}

func (j *job) end(err error) {
	for _, r := range j.requests {
		if err != nil {
			r.reply, r.err = nil, err
		}
	}
	close(j.done)
}

// submit queues the requests. They fail at once while the primary is down.
func (n *node) submit(requests []*request) *job {
	j := &job{requests, make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.trouble(); err != nil {
		j.end(err)
	} else {
		n.queue = append(n.queue, j)
		n.work.raise()
	}
	return j
}

// trouble needs n.mu.
func (n *node) trouble() error {
	switch {
	case n.life.Err() == nil:
		return n.down
	case n.g.life.Err() == nil:
		return errRetired
	}
	return ErrClosed
}

// serve runs a lane. The first one also looks for the end of an outage. The others take work only
// once they are connected, so that their dials are never taken for one.
func (n *node) serve(first bool) {
	var l *link
	ticker := time.NewTicker(tick)
	defer func() { ticker.Stop(); l.close() }()
	for alive := true; alive; {
		if !first && l == nil {
			if alive = sleep(n.life, tick); alive && n.isUp() {
				l, _ = n.connect(slowDial)
			}
			continue
		}
		select {
		case <-n.work:
		case <-n.life.Done():
			alive = false
		case <-ticker.C:
			_ = n.use(&l, n.probe)
		}
		n.mu.Lock()
		jobs, err := n.queue, n.trouble()
		n.queue = nil
		n.mu.Unlock()
		var requests []*request
		for _, j := range jobs {
			requests = append(requests, j.requests...)
		}
		if err == nil && len(jobs) > 0 {
			err = n.use(&l, func(l *link) error { return l.exchange(n.life, requests...) })
		}
		for _, j := range jobs {
			j.end(err)
		}
	}
}

// use runs step on the link, which it opens if need be. A closed connection is no outage, and each
// of Guard's commands may be repeated. Any other failure marks the primary as down.
func (n *node) use(l **link, step func(*link) error) (err error) {
	for range 3 {
		if *l == nil || (*l).epoch != n.epoch.Load() {
			(*l).close()
			*l, err = n.connect(n.dialTimeout())
		}
		if *l != nil {
			if err = step(*l); err == nil {
				return nil
			}
		}
		(*l).close()
		*l = nil
		if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() || n.life.Err() != nil {
			break
		}
	}
	n.mu.Lock()
	wasUp := n.down == nil
	n.down = err
	err = n.trouble()
	n.mu.Unlock()
	n.g.servers.doubt.raise()
	if wasUp && n.life.Err() == nil {
		n.g.report("Redis cannot be used", "", n.g.withAdvice(err))
	}
	return err
}

func (n *node) isUp() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.down == nil
}

func (n *node) dialTimeout() time.Duration {
	if !n.isUp() {
		return max(n.like.DialTimeout, n.g.config.Timeout)
	}
	return n.g.config.Timeout
}

// connect opens a link, and learns whose it is before anything else is sent.
func (n *node) connect(timeout time.Duration) (*link, error) {
	epoch := n.epoch.Load()
	l, err := dial(n.life, n.like, n.addr, timeout, n.g.config.Timeout)
	if err != nil {
		return nil, err
	}
	l.epoch = epoch
	if err := n.probe(l); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (n *node) probe(l *link) error {
	r := &request{args: []any{"guard.listen", n.g.servers.keyOf(n, false), "term", "WAIT", "0"}}
	if err := l.exchange(n.life, r); err != nil {
		return err
	}
	term := ""
	if reply, _ := r.reply.([]any); len(reply) > 0 {
		term, _ = reply[0].(string)
	} else if n.g.servers.cluster != nil && refusedWith(r.err, "MOVED", "ASK", "CLUSTERDOWN") {
		n.routeKey.Add(1)
		n.g.servers.doubt.raise()
	} else {
		return r.err
	}
	n.heard(l, term)
	return nil
}

// heard notes that the primary is up, and in which term if that is known.
func (n *node) heard(l *link, term string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.epoch != n.epoch.Load() {
		return
	}
	if term != "" && term != n.term {
		if n.term != "" {
			l.epoch = n.epoch.Add(1)
			n.g.repeat(&n.recent, n)
			n.nudgeWaiters()
		}
		n.term = term
	}
	n.down = nil
	n.recent.age()
}
