package guard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	repeatEvery = time.Second
	keysPerRead = 1000
)

// A want is one key of a call.
type want[V any] struct {
	key       string
	value     V
	found     bool
	settled   bool      // it needs nothing more from Redis
	due       time.Time // when to ask again
	discarded bool
}

// A loader gets the places of some wants, and returns the rows that exist by place.
type loader[V any] func(ctx context.Context, places []int) (map[int]V, error)

// A call is one caller's read, of one key or many.
type call[V any] struct {
	g        *Guard
	ctx      context.Context
	settings settings
	load     loader[V]
	wants    []want[V]
	places   map[string]int // nil for one key, whose place is 0
	open     int
	deadline time.Time

	box     *mailbox
	waitsOn []*node
	tokens  set

	// What the last answers left to do.
	leases, refreshes []answer
	unguarded, alone  []int
	discards          []*request
}

func read[V any](ctx context.Context, g *Guard, wants []want[V], places map[string]int, options []Option, load loader[V]) (err error) {
	c := &call[V]{g: g, ctx: ctx, load: load, wants: wants, places: places, open: len(wants)}
	if c.settings, err = g.defaults.with(options); err != nil {
		return err
	}
	c.deadline, c.box = time.Now().Add(c.settings.wait), g.inbox.open()
	defer c.end()
	for answers, all := []answer(nil), true; c.open > 0; answers, all = c.await() {
		if err := cmp.Or(ctx.Err(), g.closed()); err != nil {
			g.release(c.claim(answers))
			return err
		}
		if len(answers) == 0 {
			answers, err = c.ask(all)
		}
		for _, a := range c.claim(answers) {
			err = cmp.Or(err, c.accept(a))
		}
		if err = c.act(err); err != nil || c.open == 0 {
			return err
		}
	}
	return nil
}

// await waits for answers, or until a key is due. Then all keys are asked for if a primary changed.
func (c *call[V]) await() (answers []answer, all bool) {
	pause := repeatEvery
	for place := range c.wants {
		if w := &c.wants[place]; !w.settled {
			pause = min(pause, time.Until(w.due))
		}
	}
	c.box.wake.wait(c.ctx, pause)
	return c.g.inbox.take(c.box, false)
}

func (c *call[V]) end() {
	for _, n := range c.waitsOn {
		n.expect(c.box, "", false)
	}
	unread, _ := c.g.inbox.take(c.box, true)
	c.g.release(c.claim(unread))
}

// claim drops the leases that this call has had already, since one can come twice.
func (c *call[V]) claim(answers []answer) []answer {
	return slices.DeleteFunc(answers, func(a answer) bool {
		if a.token == "" {
			return false
		}
		if c.tokens == nil {
			c.tokens = set{}
		}
		known := c.tokens[a.key+" "+a.token]
		c.tokens[a.key+" "+a.token] = true
		return known
	})
}

// ask reads the keys that are due.
func (c *call[V]) ask(all bool) (answers []answer, err error) {
	now := time.Now()
	keys := make([]string, 0, c.open)
	for place := range c.wants {
		if w := &c.wants[place]; !w.settled && (all || !w.due.After(now)) {
			keys, w.due = append(keys, w.key), now.Add(repeatEvery)
		}
	}
	keys, hidden := c.g.withoutDebts(c.ctx, keys)
	for _, key := range hidden {
		answers = append(answers, answer{key: key, err: ErrPending})
	}
	for groups := c.g.group(keys); len(groups) > 0; {
		requests := make([]*request, len(groups))
		for i, group := range groups {
			requests[i] = c.request(group, c.deadline.Sub(now))
		}
		if err := c.g.servers.send(c.ctx, requests, nil); err != nil {
			return answers, err
		}
		var singles [][]string
		for i, r := range requests {
			// While a slot moves, no node has all its keys.
			if len(groups[i]) > 1 && refusedWith(r.err, "TRYAGAIN") {
				singles = slices.AppendSeq(singles, slices.Chunk(groups[i], 1))
				continue
			}
			from := len(answers)
			answers = r.answers(answers)
			if slices.ContainsFunc(answers[from:], func(a answer) bool { return a.status == "wait" }) {
				if r.node.expect(c.box, r.key, true); !slices.Contains(c.waitsOn, r.node) {
					c.waitsOn = append(c.waitsOn, r.node)
				}
			}
		}
		groups = singles
	}
	return answers, nil
}

func (c *call[V]) request(keys []string, wait time.Duration) *request {
	args := make([]any, 0, len(keys)+13)
	if len(keys) == 1 {
		args = append(args, "guard.get")
	} else {
		args = append(args, "guard.mget", len(keys))
	}
	for _, key := range keys {
		args = append(args, key)
	}
	if args = append(args, "BARE", "BIND"); wait > 0 {
		args = append(args, "WAIT", millis(min(wait, time.Hour)), "INBOX", c.g.inbox.name, c.box.ticket)
	}
	if depth := depthOf(c.ctx); depth > 0 {
		args = append(args, "DEPTH", depth)
	}
	return &request{key: keys[0], args: appendTime(args, "HOLD", c.settings.hold)}
}

// group puts together the keys that one command can read: in a Cluster, those with one hash tag.
func (g *Guard) group(keys []string) (groups [][]string) {
	if g.servers.cluster == nil || len(keys) == 1 {
		return slices.AppendSeq(groups, slices.Chunk(keys, keysPerRead))
	}
	byTag := map[string]int{}
	for _, key := range keys {
		_, rest, _ := strings.Cut(key, "{")
		tag, _, closed := strings.Cut(rest, "}")
		if !closed || tag == "" {
			tag = key
		}
		if i, ok := byTag[tag]; ok && len(groups[i]) < keysPerRead {
			groups[i] = append(groups[i], key)
		} else {
			byTag[tag], groups = len(groups), append(groups, []string{key})
		}
	}
	return groups
}

// accept notes what an answer means for its key. An error ends the call.
func (c *call[V]) accept(a answer) error {
	place := c.places[a.key]
	w := &c.wants[place]
	if w.settled {
		c.g.release([]answer{a})
		return nil
	}
	if a.err != nil && c.g.isFault(a.err) {
		return c.g.fault(a.err)
	}
	c.g.emit(Event{Kind: cmp.Or(a.status, "unguarded"), Key: a.key, Err: a.err})
	if a.status == "refresh" && c.settings.detach != nil && !c.settings.detach() {
		a.status = "lease"
	}
	switch a.status {
	case "wait":
		return nil
	case "retry":
		left := time.Until(c.deadline)
		if left <= 0 || a.reason == "failed" || a.reason == "breaker" {
			return &UnavailableError{a.reason}
		}
		w.due = time.Now().Add(min(max(a.pause, time.Millisecond), left))
		return nil
	case "null":
	case "lease":
		c.leases = append(c.leases, a)
	case "hit", "stale", "refresh":
		err := decode(a.value, &w.value)
		switch w.found = err == nil; {
		case w.found && a.token != "":
			c.refreshes = append(c.refreshes, a)
		case w.found:
		case a.token != "":
			c.leases = append(c.leases, a)
		case a.value == unstorable || w.discarded:
			// Two versions of a type may be taking turns in the entry.
			c.alone = append(c.alone, place)
		default:
			c.g.report("an entry cannot be decoded, and is reloaded", a.key, err)
			c.discards = append(c.discards, command("guard.discard", a.key, a.value))
			w.discarded, w.due = true, time.Time{}
			return nil
		}
	case "":
		c.unguarded = append(c.unguarded, place)
	default:
		return fmt.Errorf("guard: the server's answer %q is unknown to this package", a.status)
	}
	w.settled = true
	c.open--
	return nil
}

// act does what the answers left to do, or only gives up their leases if the call has failed.
func (c *call[V]) act(err error) error {
	leases, refreshes, unguarded, alone, discards := c.leases, c.refreshes, c.unguarded, c.alone, c.discards
	c.leases, c.refreshes, c.unguarded, c.alone, c.discards = nil, nil, nil, nil, nil
	if len(refreshes) > 0 {
		c.g.spawn(func() { c.refresh(refreshes) })
	}
	if err != nil {
		c.g.release(leases)
		return err
	}
	if len(leases) > 0 {
		began := time.Now()
		rows, err := c.loadAndFill(c.ctx, leases)
		if err != nil {
			return err
		}
		c.keep(rows)
		c.deadline = c.deadline.Add(time.Since(began))
	}
	if len(unguarded) > 0 {
		more, err := c.loadInTurn(unguarded)
		if err != nil {
			return err
		}
		alone = append(alone, more...)
	}
	if len(alone) > 0 {
		if r := c.loadUnderCap(alone, max(time.Until(c.deadline), queueTime), nil); r.err != nil {
			return r.err
		}
	}
	return c.g.servers.send(c.ctx, discards, nil)
}

func (c *call[V]) keep(rows map[int]V) {
	for place, value := range rows {
		c.wants[place].value, c.wants[place].found = value, true
	}
}
