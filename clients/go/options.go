package guard

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// An Option changes a read. What is not set comes from the server's policy for the key.
type Option func(*settings)

// unset leaves a duration to the server's policy.
const unset = -1

type settings struct {
	ttl, nullTTL, jitter, stale, ahead, hold, lag, wait, loadTimeout time.Duration

	tags      []string
	isFailure func(error) bool
	// detach frees the loader from its caller's memory before a refresh, and says whether it could.
	detach func() bool
	err    error
}

var builtIn = settings{
	ttl: unset, nullTTL: unset, jitter: unset, stale: unset, ahead: unset, hold: unset, lag: unset,
	wait: 15 * time.Second, loadTimeout: 30 * time.Second,
}

// TTL is how long a value is fresh.
func TTL(d time.Duration) Option {
	return func(s *settings) { s.ttl = s.check("TTL", d, time.Millisecond) }
}

// NullTTL is how long "no such row" is remembered.
func NullTTL(d time.Duration) Option {
	return func(s *settings) { s.nullTTL = s.check("NullTTL", d, time.Millisecond) }
}

// Jitter is the most extra freshness that an entry gets, so that entries do not expire together.
func Jitter(d time.Duration) Option { return func(s *settings) { s.jitter = s.check("Jitter", d, 0) } }

// Stale is how long past its TTL a value is served while one reader refreshes it.
func Stale(d time.Duration) Option { return func(s *settings) { s.stale = s.check("Stale", d, 0) } }

// Ahead is how long before the end of its TTL a value is refreshed.
func Ahead(d time.Duration) Option { return func(s *settings) { s.ahead = s.check("Ahead", d, 0) } }

// Hold is how long a lease lasts if its process hangs.
func Hold(d time.Duration) Option {
	return func(s *settings) { s.hold = s.check("Hold", d, time.Millisecond) }
}

// Lag is how old the loader's view may be, as on a database replica.
func Lag(d time.Duration) Option { return func(s *settings) { s.lag = s.check("Lag", d, 0) } }

// Wait is how long to wait for another's load or for the budget. The default is 15 s.
func Wait(d time.Duration) Option { return func(s *settings) { s.wait = s.check("Wait", d, 0) } }

// LoadTimeout is when a loader's context and its lease end. The default is 30 s.
func LoadTimeout(d time.Duration) Option {
	return func(s *settings) { s.loadTimeout = s.check("LoadTimeout", d, time.Millisecond) }
}

// Tags adds tags that are known before the load. See [Tag] for the others.
func Tags(tags ...string) Option { return func(s *settings) { s.tags = slices.Concat(s.tags, tags) } }

// FailureIf says which of a loader's errors are failures of the origin, which fail the waiters
// too. The others are answers, such as "not allowed": the next caller loads. By default all are
// failures.
func FailureIf(isFailure func(error) bool) Option {
	return func(s *settings) { s.isFailure = isFailure }
}

func (s *settings) check(name string, d, least time.Duration) time.Duration {
	most := 3650 * 24 * time.Hour
	if name == "Hold" || name == "Lag" {
		most = 24 * time.Hour
	}
	if d < least || d > most {
		s.err = fmt.Errorf("guard: %s is %v, and must be from %v to %v", name, d, least, most)
	}
	return d
}

func (s settings) with(options []Option) (settings, error) {
	for _, option := range options {
		if option == nil {
			return s, errors.New("guard: an Option is nil")
		}
		option(&s)
	}
	if s.ttl > 0 && s.ahead >= s.ttl {
		return s, fmt.Errorf("guard: Ahead is %v, and must be shorter than the TTL of %v", s.ahead, s.ttl)
	}
	return s, s.err
}

func millis(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Millisecond-1)/time.Millisecond), 10) + "ms"
}

// appendTime adds an option of a command, unless it is unset.
func appendTime(args []any, name string, d time.Duration) []any {
	if d == unset {
		return args
	}
	return append(args, name, millis(d))
}
