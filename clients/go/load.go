package guard

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxDepth = 16
	// slowLoad is when a load is worth looking up its policy's HOLD.
	slowLoad = 50 * time.Millisecond
	// unstorable is the fill for a value that cannot be stored. It lasts a millisecond, and tells
	// the waiters to load for themselves, where a release would have them take turns.
	unstorable = "\x00guard"
)

// A scope is what a loader's context carries.
type scope struct {
	depth  int
	prefix string
	cut    atomic.Bool // a load inside it was cut short
	mu     sync.Mutex
	tags   []string
	byKey  map[string][]string // has every key of the load
}

type scopeKey struct{}

func depthOf(ctx context.Context) int {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s.depth
	}
	return 0
}

// Tag puts tags on all that a loader returns, "no such row" included. ctx is the loader's own.
// Outside a loader it does nothing.
func Tag(ctx context.Context, tags ...string) {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tags = append(s.tags, tags...)
	}
}

// TagKey is [Tag] for one row of a batch. If the load has no such key, all its rows get the tags.
func TagKey(ctx context.Context, key string, tags ...string) {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		if own, ok := s.byKey[s.prefix+key]; ok {
			s.byKey[s.prefix+key] = append(own, tags...)
		} else {
			s.tags = append(s.tags, tags...)
		}
	}
}

func (s *scope) tagsOf(key string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.tags, s.byKey[key]))))
}

func (g *Guard) fullTag(tag string) string {
	if tag = g.config.Prefix + tag; len(tag) > 256 {
		return fmt.Sprintf("%s#%x", tag[:190], sha256.Sum256([]byte(tag)))
	}
	return tag
}

// A result is what a loader gave.
type result[V any] struct {
	rows   map[int]V
	scope  *scope
	err    error
	failed bool // the origin is to blame
	// cut says that the context of the loader, or of one inside it, ended. A loader that misses that,
	// as by not checking rows.Err, returns half its rows, so they go to no other caller.
	cut bool
}

// runLoader calls the loader in this goroutine, so that a panic or Goexit is its caller's own.
func (c *call[V]) runLoader(ctx context.Context, places []int) (r result[V]) {
	r.scope = &scope{depth: min(depthOf(ctx)+1, maxDepth), prefix: c.g.config.Prefix}
	r.scope.tags, r.scope.byKey = slices.Clone(c.settings.tags), make(map[string][]string, len(places))
	for _, place := range places {
		r.scope.byKey[c.wants[place].key] = nil
	}
	inner, cancel := context.WithTimeout(context.WithValue(ctx, scopeKey{}, r.scope), c.settings.loadTimeout)
	defer cancel()
	began := time.Now()
	r.rows, r.err = c.load(inner, places)
	c.g.emit(Event{Kind: "load", Key: c.wants[places[0]].key, Duration: time.Since(began), Err: r.err})
	switch r.cut = hasEnded(inner); {
	case hasEnded(ctx):
	case r.cut:
		if r.failed = true; r.err != nil {
			r.err = fmt.Errorf("%w: %w", &UnavailableError{"timeout"}, r.err)
		}
	case r.err != nil:
		r.failed = c.settings.isFailure == nil || c.settings.isFailure(r.err)
	}
	r.cut = r.cut || r.scope.cut.Load()
	if outer, ok := ctx.Value(scopeKey{}).(*scope); ok && r.cut && r.err == nil {
		outer.cut.Store(true)
	}
	return r
}

// hasEnded reads the clock too, since a socket that took ctx's deadline can time out before ctx.
func hasEnded(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// loadAndFill ends the leases, whatever the loader does.
func (c *call[V]) loadAndFill(ctx context.Context, leases []answer) (map[int]V, error) {
	places := make([]int, len(leases))
	for i, l := range leases {
		places[i] = c.places[l.key]
	}
	ending, unfilled := "guard.release", leases
	loading, loaded := context.WithCancelCause(ctx)
	c.g.spawn(func() { c.g.renew(loading, leases, &c.settings) })
	defer func() {
		loaded(errLoaded)
		c.g.endLeases(ending, unfilled)
	}()
	r := c.runLoader(ctx, places)
	if r.err != nil || r.cut {
		if r.failed {
			ending = "guard.fail"
		}
		return r.rows, r.err
	}
	fills := make([]*request, len(leases))
	for i, l := range leases {
		fills[i] = c.fill(l, r)
	}
	c.g.run(fills...)
	unfilled = nil
	var notices []*request
	for i, fill := range fills {
		if fill.err != nil {
			unfilled = append(unfilled, leases[i])
			c.g.report("a value was not stored", fill.key, fill.err)
		}
		if isFinal(fill.err) { // as past a limit on tags
			notices = append(notices, fillUnstorable(leases[i]))
		}
	}
	c.g.run(notices...)
	return r.rows, nil
}

func (c *call[V]) fill(l answer, r result[V]) *request {
	s, tags := &c.settings, r.scope.tagsOf(l.key)
	var fill *request
	if value, found := r.rows[c.places[l.key]]; found {
		text, err := encode(&value)
		if err != nil {
			c.g.report("a value cannot be cached", l.key, err)
			return fillUnstorable(l)
		}
		fill = command("guard.setj", l.key, text, "LEASE", l.token)
		fill.args = appendTime(fill.args, "TTL", s.ttl)
		fill.args = appendTime(fill.args, "STALE", s.stale)
		fill.args = appendTime(fill.args, "AHEAD", s.ahead)
	} else {
		fill = command("guard.setnull", l.key, "LEASE", l.token)
		fill.args = appendTime(fill.args, "TTL", s.nullTTL)
	}
	fill.args = appendTime(fill.args, "JITTER", s.jitter)
	fill.args = appendTime(fill.args, "LAG", s.lag)
	if len(tags) > 0 {
		fill.args = append(fill.args, "TAGS", len(tags))
		for _, tag := range tags {
			fill.args = append(fill.args, c.g.fullTag(tag))
		}
	}
	return fill
}

func fillUnstorable(l answer) *request {
	return command("guard.setj", l.key, unstorable, "LEASE", l.token, "TTL", "1ms", "JITTER", "0", "STALE", "0", "AHEAD", "0")
}

// refresh loads in the background. It has the caller's values, and ends only with the Guard.
func (c *call[V]) refresh(leases []answer) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	defer cancel()
	defer context.AfterFunc(c.g.life, cancel)()
	err := errors.New("the loader called runtime.Goexit")
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the loader panicked: %v\n%s", cause, debug.Stack())
		}
		if err != nil {
			c.g.report("a refresh failed", leases[0].key, err)
		}
	}()
	_, err = c.loadAndFill(ctx, leases)
}

var errLoaded = errors.New("the load is over")

// renew keeps the leases until the load is over, and ends them if the loader outstays its context.
func (g *Guard) renew(ctx context.Context, leases []answer, s *settings) {
	hold, timeout := s.hold, time.After(s.loadTimeout)
	for {
		pause := slowLoad
		if hold > 0 {
			pause = hold / 3
		}
		select {
		case <-g.life.Done():
			return
		case <-ctx.Done():
			if context.Cause(ctx) != errLoaded {
				g.release(leases)
			}
			return
		case <-timeout:
			g.endLeases("guard.fail", leases)
			return
		case <-time.After(pause):
		}
		if hold > 0 {
			g.run(forLeases("guard.renew", leases)...)
			continue
		}
		// A batch's keys nearly always share a policy.
		explain := command("guard.explain", leases[0].key)
		g.run(explain)
		if hold = time.Second; explain.err == nil {
			ms, _ := explain.explained("lease_ms").(int64)
			hold = max(time.Duration(ms)*time.Millisecond, slowLoad)
		}
	}
}

// forLeases has a command for each lease among the answers.
func forLeases(name string, answers []answer) (requests []*request) {
	for _, a := range answers {
		if a.token != "" {
			requests = append(requests, command(name, a.key, a.token))
		}
	}
	return requests
}

// endLeases does not wait. If it fails, their connection has closed or will, which ends them too.
func (g *Guard) endLeases(name string, answers []answer) {
	if requests := forLeases(name, answers); len(requests) > 0 {
		g.spawn(func() { g.run(requests...) })
	}
}

func (g *Guard) release(answers []answer) { g.endLeases("guard.release", answers) }

// abandon releases the leases that reads bring after their caller has gone.
func (g *Guard) abandon(jobs []*job) {
	for _, j := range jobs {
		<-j.done
		for _, r := range j.requests {
			g.release(r.answers(nil))
		}
	}
}
