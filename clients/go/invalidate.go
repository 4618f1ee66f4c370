package guard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Invalidate drops the keys' entries and fences their loads. Call it after every commit, inserts
// included. The commit has happened, so it goes on even if its context has ended; it returns
// [ErrPending] if Redis is silent for [Config.Timeout].
func (g *Guard) Invalidate(_ context.Context, keys ...string) error {
	full := make([]string, len(keys))
	for i, key := range keys {
		full[i] = g.config.Prefix + key
	}
	return g.verdict(g.delete(full))
}

// PurgeTags is [Guard.Invalidate] for every entry with one of the tags. Invalidate keys first.
func (g *Guard) PurgeTags(_ context.Context, tags ...string) error {
	purges := &backlog{tags: set{}}
	for _, tag := range tags {
		purges.tags[g.fullTag(tag)] = true
	}
	return g.purge(purges)
}

// PurgePrefix is [Guard.Invalidate] for every entry whose key starts with prefix.
func (g *Guard) PurgePrefix(_ context.Context, prefix string) error {
	return g.purge(&backlog{prefixes: set{g.config.Prefix + prefix: true}})
}

// debts are the invalidations that failed, or that a failover may have lost.
type debts struct {
	owing        atomic.Bool // spares reads the lock
	due          signal
	mu           sync.RWMutex
	owed, paying *backlog
}

func (g *Guard) owe(add func(*backlog), behind ...*node) {
	g.debts.mu.Lock()
	defer g.debts.mu.Unlock()
	add(g.debts.owed)
	for _, n := range behind {
		g.debts.owed.behind[n] = true
	}
	g.debts.owing.Store(true)
}

// repeat owes again what was sent to a primary that has been replaced. It needs that node's lock.
func (g *Guard) repeat(r *recent, successor *node) {
	for _, part := range r.parts {
		if part != nil {
			g.owe(func(owed *backlog) {
				for key := range part.keys {
					owed.addKey(key)
				}
				owed.addPurges(part)
			}, successor)
		}
	}
	g.debts.due.raise()
}

func (g *Guard) verdict(errs []error) error {
	if len(errs) == 0 {
		return nil
	}
	if final := slices.IndexFunc(errs, isFinal); final >= 0 {
		return g.fault(errs[final])
	}
	return cmp.Or(g.closed(), fmt.Errorf("%w: %w", ErrPending, g.withAdvice(errs[0])))
}

// delete sends a command for each key: in a Cluster they differ in slot, and one bad key would
// refuse them all.
func (g *Guard) delete(keys []string) (errs []error) {
	for chunk := range slices.Chunk(keys, keysPerRead) {
		requests := make([]*request, len(chunk))
		for i, key := range chunk {
			requests[i] = command("guard.del", key)
		}
		_ = g.servers.send(context.Background(), requests, func(r *request) {
			r.node.remember(func(b *backlog) { b.addKey(r.key) })
		})
		for _, r := range requests {
			if r.err != nil {
				if errs = append(errs, r.err); !isFinal(r.err) {
					g.owe(func(b *backlog) { b.addKey(r.key) }, r.node)
				}
			}
		}
	}
	return errs
}

func (g *Guard) purge(purges *backlog) error {
	if !purges.hasPurges() {
		return nil
	}
	g.debts.mu.Lock()
	// Entries may be rebuilt from a key that is still owed, so the purge must follow that again.
	if d := &g.debts; len(d.owed.keys) > 0 || d.paying != nil && len(d.paying.keys) > 0 {
		d.owed.addPurges(purges)
	}
	g.debts.mu.Unlock()
	return g.verdict(g.purgeEverywhere(purges))
}

func (g *Guard) purgeEverywhere(purges *backlog) []error {
	primaries, unsure := g.servers.primaries()
	errs := g.purgeOn(primaries, purges)
	// A page on one node may meanwhile have been built from an old list on another.
	if len(primaries) > 1 && !slices.ContainsFunc(errs, isPassing) {
		errs = g.purgeOn(primaries, purges)
	}
	if unsure != nil {
		g.owe(func(b *backlog) { b.addPurges(purges) }, nil)
		errs = append(errs, unsure)
	}
	return errs
}

func isPassing(err error) bool { return !isFinal(err) }

func (g *Guard) purgeOn(nodes []*node, purges *backlog) []error {
	errs := make([][]error, len(nodes))
	var running sync.WaitGroup
	for i, n := range nodes {
		running.Go(func() {
			n.remember(func(b *backlog) { b.addPurges(purges) })
			if errs[i] = n.purge(purges); slices.ContainsFunc(errs[i], isPassing) {
				g.owe(func(b *backlog) { b.addPurges(purges) }, n)
			}
		})
	}
	running.Wait()
	return slices.Concat(errs...)
}

func (n *node) purge(purges *backlog) (errs []error) {
	var requests []*request
	addTags := func(tags []any, most int) {
		for chunk := range slices.Chunk(tags, most) {
			requests = append(requests, &request{args: append([]any{"guard.purge", "TAGS", len(chunk)}, chunk...)})
		}
	}
	for prefix := range purges.prefixes {
		requests = append(requests, &request{args: []any{"guard.purge", "PREFIX", prefix}})
	}
	var tags []any
	for tag := range purges.tags {
		tags = append(tags, tag)
	}
	for addTags(tags, 10_000); len(requests) > 0; {
		sent := requests
		requests = nil
		<-n.submit(sent).done
		for _, r := range sent {
			// The server refuses a purge whole, so a tag that it objects to must go alone.
			if len(r.args) > 4 && isFinal(r.err) && refusedWith(r.err, "NOPERM") {
				addTags(r.args[3:], 1)
			} else if r.err != nil {
				errs = append(errs, r.err)
			}
		}
	}
	return errs
}

func (g *Guard) payDebts() {
	for d := &g.debts; d.due.wait(g.life, tick/2); {
		if !d.owing.Load() {
			continue
		}
		d.mu.Lock()
		due := d.owed
		d.paying, d.owed = due, g.newBacklog(g.config.PendingKeys)
		d.mu.Unlock()
		errs := g.pay(due)
		if final := slices.IndexFunc(errs, isFinal); final >= 0 {
			g.report("an invalidation was refused for good", "", errs[final])
		}
		d.mu.Lock()
		d.paying = nil
		d.owing.Store(len(d.owed.keys) > 0 || d.owed.hasPurges() || g.life.Err() != nil)
		d.mu.Unlock()
	}
}

func (g *Guard) pay(due *backlog) []error {
	errs := g.delete(slices.Collect(maps.Keys(due.keys)))
	if !due.hasPurges() {
		return errs
	}
	// Those that are behind go first, so that the others are not purged over and over meanwhile.
	behind := slices.Collect(maps.Keys(due.behind))
	live := slices.DeleteFunc(slices.Clone(behind), func(n *node) bool { return n == nil || n.life.Err() != nil })
	if len(live) == len(behind) && (g.servers.cluster != nil || slices.ContainsFunc(errs, isPassing)) {
		if errs = append(errs, g.purgeOn(live, due)...); slices.ContainsFunc(errs, isPassing) {
			g.owe(func(b *backlog) { b.addPurges(due) })
			return errs
		}
	}
	return append(errs, g.purgeEverywhere(due)...)
}

// withoutDebts sets apart the keys whose entries may be older than one of this Guard's invalidations.
func (g *Guard) withoutDebts(ctx context.Context, keys []string) (sound, hidden []string) {
	d := &g.debts
	if !d.owing.Load() {
		return keys, nil
	}
	var doubts []*request
	for _, key := range keys {
		owner, _ := g.servers.owner(ctx, key)
		d.mu.RLock()
		owed, owedIfTagged := d.owed.covers(key, owner)
		paying, payingIfTagged := d.paying.covers(key, owner)
		d.mu.RUnlock()
		switch {
		case owed || paying:
			hidden = append(hidden, key)
		case owedIfTagged || payingIfTagged:
			doubts = append(doubts, command("guard.explain", key))
		default:
			sound = append(sound, key)
		}
	}
	g.run(doubts...)
	for _, r := range doubts {
		// A load that is under way may have tags too.
		if r.explained("tags") == int64(0) && r.explained("state") != "placeholder" {
			sound = append(sound, r.key)
		} else {
			hidden = append(hidden, r.key)
		}
	}
	return sound, hidden
}
