package guard

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	// ErrNotFound is "no such row", which is cached too. A loader returns it, or the
	// [sql.ErrNoRows] that it wraps.
	ErrNotFound = fmt.Errorf("guard: %w", sql.ErrNoRows)
	// ErrUnavailable matches every [UnavailableError].
	ErrUnavailable = errors.New("guard: the value is unavailable")
	// ErrPending means that Redis did not acknowledge an invalidation. The Guard keeps trying, and
	// until then other processes may read the old value.
	ErrPending = errors.New("guard: the invalidation is not acknowledged, and will be retried")
	// ErrClosed is the error of a call after [Guard.Close].
	ErrClosed = errors.New("guard: closed")
)

// An UnavailableError means that there is no value, and that the caller must not go to the origin.
// Degrade, or answer 503.
type UnavailableError struct {
	// Reason is "loading", "failed", "limit", "breaker", "outage" or "timeout".
	Reason string
}

func (e *UnavailableError) Error() string { return ErrUnavailable.Error() + ": " + e.Reason }
func (e *UnavailableError) Unwrap() error { return ErrUnavailable }

// refusedWith says whether the server itself gave this error, with one of the codes if there are any.
func refusedWith(err error, codes ...string) bool {
	if err == nil {
		return false
	}
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return false
	}
	code, _, _ := strings.Cut(reply.Error(), " ")
	return len(codes) == 0 || slices.Contains(codes, code)
}

// isFault says whether the request or the setup is wrong, so that going to the origin would hide it.
func (g *Guard) isFault(err error) bool {
	return isFinal(err) || refusedWith(err, "NOPERM", "NOAUTH", "WRONGPASS") || g.needsClusterClient(err)
}

func (g *Guard) needsClusterClient(err error) bool {
	return g.servers.cluster == nil && refusedWith(err, "MOVED", "CROSSSLOT")
}

// isFinal says whether no retry can succeed. A command that the user may not run is retried until
// that is mended.
func isFinal(err error) bool {
	return errors.Is(err, ErrClosed) || refusedWith(err, "ERR", "WRONGTYPE", "NOPERM") &&
		!strings.Contains(err.Error(), "ERR max ") && !strings.Contains(err.Error(), "permissions to run")
}

// fault is err as a caller gets it.
func (g *Guard) fault(err error) error {
	return cmp.Or(g.closed(), fmt.Errorf("guard: %w", g.withAdvice(err)))
}

func (g *Guard) withAdvice(err error) error {
	switch {
	case g.needsClusterClient(err):
		return fmt.Errorf("this server is in a Cluster: use redis.NewClusterClient: %w", err)
	case refusedWith(err, "READONLY"):
		return fmt.Errorf("this server is a replica, and only primaries are read: %w", err)
	case refusedWith(err, "ERR") && strings.Contains(err.Error(), "unknown command"):
		return fmt.Errorf("this server lacks the Guard module, or has an older one than this package "+
			`needs: add "loadmodule /path/to/libredis_guard.so" to its redis.conf: %w`, err)
	}
	return err
}
