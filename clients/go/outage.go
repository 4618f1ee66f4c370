package guard

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"
)

// queueTime is long enough to absorb a burst of quick loads, and short enough to be a quick refusal.
const queueTime = 50 * time.Millisecond

const defaultOutageLoads = 8

// outage orders the loads that go without Redis: one at a time for each key, and only so many at once.
type outage struct {
	mu     sync.Mutex
	rounds map[string]*round
	begun  uint64
	// Each depth has its own cap, so that pages cannot take the room that their parts need.
	slots [maxDepth + 1]chan struct{}
}

// A round is one call of a loader. If it ends with neither texts nor a refusal, the next caller loads.
type round struct {
	done    chan struct{}
	number  uint64
	texts   map[string]string // as they would be stored, and "" for "no such row"
	refusal error
}

// loadInTurn shares only a load that began after it was called, since an earlier one may have missed
// a write. It returns the places whose value cannot be shared.
func (c *call[V]) loadInTurn(places []int) (alone []int, err error) {
	o, mine := &c.g.outage, &round{done: make(chan struct{})}
	patience := time.After(max(time.Until(c.deadline), queueTime))
	o.mu.Lock()
	for arrived := o.begun; ; o.mu.Lock() {
		busy := slices.IndexFunc(places, func(place int) bool { return o.rounds[c.wants[place].key] != nil })
		if busy < 0 {
			break
		}
		other := o.rounds[c.wants[places[busy]].key]
		o.mu.Unlock()
		select {
		case <-other.done:
		case <-patience:
			return nil, &UnavailableError{"loading"}
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		}
		if other.number != 0 && other.number <= arrived {
			continue
		}
		if other.refusal != nil {
			return nil, other.refusal
		}
		places = slices.DeleteFunc(places, func(place int) bool {
			w := &c.wants[place]
			text, shared := other.texts[w.key]
			if text != "" {
				if w.found = decode(text, &w.value) == nil; !w.found {
					alone = append(alone, place)
				}
			}
			return shared
		})
	}
	for _, place := range places {
		o.rounds[c.wants[place].key] = mine
	}
	o.mu.Unlock()
	if len(places) == 0 {
		return alone, nil
	}
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, place := range places {
			delete(o.rounds, c.wants[place].key)
		}
		close(mine.done)
	}()
	r := c.loadUnderCap(places, queueTime, mine)
	if r.failed {
		mine.refusal = &UnavailableError{"failed"}
	} else if mine.number == 0 && errors.Is(r.err, ErrUnavailable) {
		mine.refusal = r.err
	}
	if r.err != nil || r.cut {
		return alone, r.err
	}
	texts := make(map[string]string, len(places))
	for _, place := range places {
		w := &c.wants[place]
		if !w.found {
			texts[w.key] = ""
		} else if text, err := encode(&w.value); err == nil {
			texts[w.key] = string(text)
		} else {
			texts[w.key] = unstorable
		}
	}
	mine.texts = texts
	return alone, nil
}

// loadUnderCap loads without a lease, and keeps the rows. Only an outage has rounds.
func (c *call[V]) loadUnderCap(places []int, patience time.Duration, mine *round) result[V] {
	o, depth, most := &c.g.outage, depthOf(c.ctx), c.g.config.OutageLoads
	refusal := result[V]{err: &UnavailableError{"outage"}}
	if mine == nil {
		refusal.err = &UnavailableError{"limit"}
	} else if most == 0 {
		return refusal
	}
	o.mu.Lock()
	if o.slots[depth] == nil {
		o.slots[depth] = make(chan struct{}, cmp.Or(most, defaultOutageLoads))
	}
	slots := o.slots[depth]
	o.mu.Unlock()
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-time.After(patience):
		return refusal
	case <-c.ctx.Done():
		return result[V]{err: c.ctx.Err()}
	}
	if mine != nil {
		o.mu.Lock()
		o.begun++
		mine.number = o.begun
		o.mu.Unlock()
	}
	r := c.runLoader(c.ctx, places)
	if r.err == nil {
		c.keep(r.rows)
	}
	return r
}
