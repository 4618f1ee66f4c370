package guard

import (
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	listenTime = time.Second
	// listenPause spaces the calls of GUARD.LISTEN that cannot block.
	listenPause = 100 * time.Millisecond
)

// An answer is what the server says about one key.
type answer struct {
	key, status  string
	value, token string
	reason       string
	pause        time.Duration
	err          error
}

func parseAnswer(key string, reply any) answer {
	a := answer{key: key}
	switch reply := reply.(type) {
	case string:
		a.status, a.value = "hit", reply
	case error:
		a.err = reply
	case []any:
		var fields [3]any
		copy(fields[:], reply)
		a.status, _ = fields[0].(string)
		switch a.status {
		case "lease":
			a.token, _ = fields[1].(string)
		case "retry":
			ms, _ := fields[1].(int64)
			a.pause = time.Duration(ms) * time.Millisecond
			a.reason, _ = fields[2].(string)
		default:
			a.value, _ = fields[1].(string)
			a.token, _ = fields[2].(string)
		}
	}
	return a
}

// answers returns those of a read, one for each of its keys.
func (r *request) answers(into []answer) []answer {
	switch r.args[0] {
	case "guard.get":
		a := parseAnswer(r.key, r.reply)
		a.err = r.err
		into = append(into, a)
	case "guard.mget":
		replies, _ := r.reply.([]any)
		into = slices.Grow(into, len(replies))
		for i, key := range r.args[2 : 2+r.args[1].(int)] {
			a := answer{key: key.(string), err: r.err}
			if i < len(replies) {
				a = parseAnswer(a.key, replies[i])
			}
			into = append(into, a)
		}
	}
	return into
}

// The inbox passes what each primary's listener hears to the calls that wait.
type inbox struct {
	name    string
	mu      sync.Mutex
	tickets uint64
	boxes   map[string]*mailbox
}

// A mailbox belongs to one call. It is opened before the read is sent, which its answer can overtake.
type mailbox struct {
	ticket string
	wake   signal
	// These need inbox.mu.
	answers []answer
	nudged  bool
}

func (in *inbox) open() *mailbox {
	box := &mailbox{wake: make(signal, 1)}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.tickets++
	box.ticket = strconv.FormatUint(in.tickets, 36)
	in.boxes[box.ticket] = box
	return box
}

// take empties the mailbox, and says whether its reads should be repeated now.
func (in *inbox) take(box *mailbox, andClose bool) (answers []answer, nudged bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if andClose {
		delete(in.boxes, box.ticket)
	}
	answers, nudged = box.answers, box.nudged
	box.answers, box.nudged = nil, false
	return answers, nudged
}

// deliver returns the leases whose callers have gone.
func (in *inbox) deliver(groups []any) (orphans []answer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, group := range groups {
		fields := group.([]any)
		a := parseAnswer(fields[0].(string), fields[1])
		for _, ticket := range fields[2].([]any) {
			if box := in.boxes[ticket.(string)]; box != nil {
				box.answers = append(box.answers, a)
				box.wake.raise()
			} else if a.token != "" {
				orphans = append(orphans, a)
			}
		}
	}
	return orphans
}

// expect notes that the call waits for key on this node, or for nothing any more.
func (n *node) expect(box *mailbox, key string, waits bool) {
	n.mu.Lock()
	if delete(n.waiting, box); waits {
		n.waiting[box] = key
	}
	n.mu.Unlock()
	n.listener.Do(func() { n.g.spawn(n.listen) })
}

// nudgeWaiters has them repeat their reads. It needs n.mu.
func (n *node) nudgeWaiters() {
	n.g.inbox.mu.Lock()
	defer n.g.inbox.mu.Unlock()
	for box := range n.waiting {
		box.nudged = true
		box.wake.raise()
	}
}

// listen goes on when nobody waits, since the leases that it brought are bound to its connection.
func (n *node) listen() {
	var l *link
	defer func() { l.close() }()
	for n.life.Err() == nil {
		if l == nil || l.epoch != n.epoch.Load() {
			l.close()
			if l, _ = n.connect(slowDial); l == nil {
				n.rest()
				continue
			}
			l.conn.patience += listenTime
		}
		began := time.Now()
		r := command("guard.listen", n.listeningKey(), n.g.inbox.name, "WAIT", millis(listenTime))
		if l.exchange(n.life, r) != nil {
			l.close()
			l = nil
		}
		reply, _ := r.reply.([]any)
		if len(reply) != 2 {
			n.rest()
			continue
		}
		groups := reply[1].([]any)
		n.g.release(n.g.inbox.deliver(groups))
		n.heard(l, reply[0].(string))
		if len(groups) == 0 {
			sleep(n.life, listenPause-time.Since(began))
		}
	}
}

// rest follows a failure, which may have lost answers.
func (n *node) rest() {
	n.mu.Lock()
	n.nudgeWaiters()
	n.mu.Unlock()
	sleep(n.life, listenPause)
}

func (n *node) listeningKey() string {
	if key := n.g.servers.keyOf(n, false); key != "" {
		return key
	}
	// The driver does not know yet that this node has slots.
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, key := range n.waiting {
		return key
	}
	return ""
}
