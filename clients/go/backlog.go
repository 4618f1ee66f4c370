package guard

import (
	"strings"
	"time"
)

const (
	maxPrefixes   = 1000
	longestPrefix = 1024
	// What was sent is kept in three parts, so for a minute at least.
	partTime    = 30 * time.Second
	keysPerPart = 100_000
)

type set = map[string]bool

// A backlog holds invalidations to send later. Past its bound it covers them by prefixes, and at
// last by the Guard's own.
type backlog struct {
	keys, tags, prefixes set
	// behind has the nodes that may lack its purges, and nil for any node.
	behind map[*node]bool
	root   string
	room   int
}

func (g *Guard) newBacklog(bound int) *backlog {
	return &backlog{set{}, set{}, set{}, map[*node]bool{}, g.config.Prefix, bound}
}

func (b *backlog) hasPurges() bool { return len(b.tags)+len(b.prefixes) > 0 }

func (b *backlog) fits(names set, name string) bool {
	if !names[name] && b.room > 0 {
		names[name] = true
		b.room -= 1 + len(name)/128
	}
	return names[name]
}

func (b *backlog) addKey(key string) {
	if !b.fits(b.keys, key) {
		colon := strings.LastIndexByte(key[:min(len(key), longestPrefix)], ':')
		b.addPrefix(key[:max(colon+1, len(b.root))])
	}
}

func (b *backlog) addPrefix(prefix string) {
	if len(b.prefixes) >= maxPrefixes && !b.prefixes[prefix] {
		prefix = b.root
	}
	b.prefixes[prefix] = true
}

func (b *backlog) addPurges(from *backlog) {
	for tag := range from.tags {
		if !b.fits(b.tags, tag) {
			b.addPrefix(b.root)
		}
	}
	for prefix := range from.prefixes {
		b.addPrefix(prefix)
	}
}

// covers says whether the key may be among these invalidations, and if not, whether it would be if
// its entry had tags.
func (b *backlog) covers(key string, owner *node) (surely, ifTagged bool) {
	if b == nil {
		return false, false
	}
	if b.keys[key] || !b.behind[owner] && !b.behind[nil] {
		return b.keys[key], false
	}
	for prefix := range b.prefixes {
		if strings.HasPrefix(key, prefix) {
			return true, false
		}
	}
	return false, len(b.tags) > 0
}

// recent is what was lately sent to one primary, and so what a failover may lose.
type recent struct {
	parts [3]*backlog
	since time.Time
}

// age forgets the oldest part when its time is up. Only a primary that answers calls it, so nothing
// is forgotten however long a successor takes.
func (r *recent) age() {
	if time.Since(r.since) >= partTime {
		r.parts, r.since = [3]*backlog{nil, r.parts[0], r.parts[1]}, time.Now()
	}
}

// remember comes before the sending, so that no failover falls between the two.
func (n *node) remember(add func(*backlog)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.recent.parts[0] == nil {
		n.recent.parts[0] = n.g.newBacklog(keysPerPart)
	}
	add(n.recent.parts[0])
}
