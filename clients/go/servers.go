package guard

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

var errNoPrimaries = errors.New("the Cluster has not named its primaries in time")

// servers asks the application's client where each key belongs.
type servers struct {
	g       *Guard
	single  *redis.Client
	cluster *redis.ClusterClient
	doubt   signal        // asks for a survey
	known   chan struct{} // closed once the driver has the Cluster's slots, and so never blocks

	mu        sync.RWMutex
	nodes     map[string]*node
	hasSlots  bool
	surveyErr error
}

func (s *servers) node(addr string, like *redis.Options) *node {
	s.mu.RLock()
	n := s.nodes[addr]
	s.mu.RUnlock()
	if n != nil {
		return n
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes[addr] == nil {
		n := &node{g: s.g, addr: addr, like: like, born: time.Now(), work: make(signal, 1), waiting: map[*mailbox]string{}}
		n.life, n.retire = context.WithCancel(s.g.life)
		for lane := range lanes {
			s.g.spawn(func() { n.serve(lane == 0) })
		}
		s.nodes[addr] = n
	}
	return s.nodes[addr]
}

func (s *servers) of(client *redis.Client) *node {
	return s.node(client.Options().Addr, client.Options())
}

func (s *servers) owner(ctx context.Context, key string) (*node, error) {
	if s.cluster == nil {
		return s.of(s.single), nil
	}
	if err := s.awaitSlots(ctx); err != nil {
		return nil, err
	}
	client, err := s.cluster.MasterForKey(ctx, key)
	if err != nil {
		s.doubt.raise()
		return nil, err
	}
	return s.of(client), nil
}

// awaitSlots waits for the first survey, but sits out the timeout only once.
func (s *servers) awaitSlots(ctx context.Context) error {
	s.mu.RLock()
	hasSlots, err := s.hasSlots, s.surveyErr
	s.mu.RUnlock()
	if hasSlots {
		return nil
	}
	if err == nil && !signal(s.known).wait(ctx, s.g.config.Timeout) {
		return ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasSlots {
		return nil
	}
	s.surveyErr = cmp.Or(s.surveyErr, errNoPrimaries)
	return s.surveyErr
}

// keyOf returns a key that routes to the node, or "" if there is none. With orNowhere, a key whose
// primary has failed will do.
func (s *servers) keyOf(n *node, orNowhere bool) string {
	if s.cluster == nil {
		return "0"
	}
	first := n.routeKey.Load()
	for number := first; number < first+100_000; number++ {
		key := strconv.FormatInt(number, 10)
		if client, err := s.cluster.MasterForKey(n.life, key); err != nil && orNowhere {
			return key
		} else if err == nil && client.Options().Addr == n.addr {
			n.routeKey.Store(number)
			return key
		}
	}
	return ""
}

// watch looks for a new primary where the driver would be slow to.
func (s *servers) watch() {
	life := s.g.life
	// A failover client follows only once every replica does, but its dialer asks the Sentinels.
	for s.cluster == nil && s.single.Options().Addr == "FailoverClient" && sleep(life, 3*tick/2) {
		l, _ := s.of(s.single).connect(slowDial)
		l.close()
	}
	for s.cluster != nil {
		// With slots from a function, as from the Sentinels, no redirect tells of a change.
		period := time.Minute
		if s.survey() != nil || s.cluster.Options().ClusterSlots != nil {
			period = tick
		}
		if !sleep(life, tick/2) || !s.doubt.wait(life, period) {
			return
		}
	}
}

// survey has the driver reload the Cluster's slots, and retires the nodes that it no longer names.
func (s *servers) survey() error {
	var listed sync.Map
	err := s.cluster.ForEachMaster(s.g.life, func(_ context.Context, client *redis.Client) error {
		// The driver also lists primaries that have no slots. A dead one must not hold up purges.
		s.mu.RLock()
		n := s.nodes[client.Options().Addr]
		s.mu.RUnlock()
		if n != nil && n.isUp() || s.keyOf(&node{addr: client.Options().Addr, life: s.g.life}, true) != "" {
			listed.Store(s.of(client), true)
		}
		return nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.surveyErr = err; err != nil {
		return err
	}
	if !s.hasSlots {
		s.hasSlots = true
		close(s.known)
	}
	for addr, n := range s.nodes {
		_, isListed := listed.Load(n)
		n.mu.Lock()
		if isListed {
			n.listed = true
		} else if n.listed || n.down != nil || time.Since(n.born) > time.Minute {
			// Until then it may be a new node that imports its first slot.
			delete(s.nodes, addr)
			n.retire()
			s.g.repeat(&n.recent, nil)
			n.nudgeWaiters()
		}
		n.mu.Unlock()
	}
	return nil
}

// primaries lists them afresh. With an error, the list is the last one known.
func (s *servers) primaries() (all []*node, err error) {
	if s.cluster == nil {
		return []*node{s.of(s.single)}, nil
	}
	surveyed := make(chan error, 1)
	s.g.spawn(func() { surveyed <- s.survey() })
	select {
	case err = <-surveyed:
	case <-time.After(s.g.config.Timeout):
		err = errNoPrimaries
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, n := range s.nodes {
		all = append(all, n)
	}
	return all, err
}

// send gives each request its outcome, and calls before, if any, with each that is about to leave.
// If ctx ends first, it returns that error, and releases the leases that the replies bring.
func (s *servers) send(ctx context.Context, requests []*request, before func(*request)) error {
	for _, r := range requests {
		r.node, r.err = s.owner(ctx, r.key)
	}
	for hop := 0; len(requests) > 0; hop++ {
		jobs := submit(requests, before)
		for _, j := range jobs {
			select {
			case <-j.done:
			case <-ctx.Done():
				s.g.spawn(func() { s.g.abandon(jobs) })
				return ctx.Err()
			}
		}
		var redirected []*request
		for _, r := range requests {
			if s.cluster != nil && r.err != nil && hop < 5 && s.redirect(ctx, r) {
				redirected = append(redirected, r)
			}
		}
		requests = redirected
	}
	return nil
}

// submit hands each node its share of the requests.
func submit(requests []*request, before func(*request)) (jobs []*job) {
	shares := map[*node][]*request{}
	for _, r := range requests {
		if r.node != nil {
			if shares[r.node] = append(shares[r.node], r); before != nil {
				before(r)
			}
		}
	}
	for n, share := range shares {
		jobs = append(jobs, n.submit(share))
	}
	return jobs
}

// redirect points a failed request at another node, if there is one to try.
func (s *servers) redirect(ctx context.Context, r *request) bool {
	if errors.Is(r.err, errRetired) {
		r.node, r.err = s.owner(ctx, r.key)
		return r.err == nil
	}
	if refusedWith(r.err, "MOVED", "CLUSTERDOWN", "READONLY") {
		s.doubt.raise()
	}
	words := strings.Fields(r.err.Error())
	if !refusedWith(r.err, "MOVED", "ASK") || r.node == nil || len(words) != 3 {
		return false
	}
	colon := strings.LastIndexByte(words[2], ':')
	host, _, _ := net.SplitHostPort(r.node.addr)
	host = cmp.Or(strings.Trim(words[2][:max(colon, 0)], "[]"), host)
	r.node, r.asking = s.node(net.JoinHostPort(host, words[2][colon+1:]), r.node.like), words[0] == "ASK"
	return true
}

// run sends requests whose outcome matters even if their caller has gone.
func (g *Guard) run(requests ...*request) { _ = g.servers.send(context.Background(), requests, nil) }

func command(name, key string, args ...any) *request {
	return &request{key: key, args: append([]any{name, key}, args...)}
}

// explained returns a field of a reply to GUARD.EXPLAIN.
func (r *request) explained(field string) any {
	fields, _ := r.reply.([]any)
	for i := 0; i+1 < len(fields); i += 2 {
		if fields[i] == field {
			return fields[i+1]
		}
	}
	return nil
}
