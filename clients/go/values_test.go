package guard_test

import (
	"container/list"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"
	"unique"

	"redis-guard.example/guard"
)

// A decimal is laid out as those of the usual libraries are.
type decimal struct {
	value *big.Int
	exp   int32
}

type account struct {
	Name     string `json:"name,omitempty"`
	Password string `json:"-"`
	balance  decimal
	limit    *int
	notes    map[string]any
	onChange func()
}

// MarshalJSON would lose everything, if it were called.
func (account) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

type rule interface{ apply(int) int }

type percent struct{ off int }

func (p percent) apply(price int) int { return price * (100 - p.off) / 100 }

type date time.Time

type family struct {
	parent   *family
	children []*family
}

// hit stores the value, and returns what a later read gets from Redis.
func hit[V any](s *stage, value V) V {
	s.Helper()
	s.expect(s.guard.Invalidate(s.ctx, "k"), nil)
	get(s, "k", value)
	got, err := guard.GetOrLoad(s.ctx, s.guard, "k", func(context.Context) (V, error) {
		return value, fmt.Errorf("a %T was not cached", value)
	}, guard.FailureIf(func(error) bool { return false }))
	s.expect(err, nil)
	return got
}

func survives[V any](s *stage, values ...V) {
	s.Helper()
	for _, value := range values {
		if got := hit(s, value); !reflect.DeepEqual(got, value) {
			s.Errorf("%#v came back as %#v", value, got)
		}
	}
}

func TestAHitEqualsItsLoad(t *testing.T) {
	s, huge := start(t), new(big.Int).Lsh(big.NewInt(-3), 200)
	guard.Register(percent{})
	survives(s, "", "\xff\x00\xc1", "\x00guard", strings.Repeat("é", 1<<20))
	survives(s, nil, []byte{}, []byte{0, 255})
	survives(s, nil, []string{}, []string{""})
	survives(s, nil, map[int]bool{}, map[int]bool{-1: false, 2: true})
	survives(s, nil, new(0), new(7))
	survives(s, nil, new((*bool)(nil)), new(new(false)))
	survives(s, math.MinInt64, int64(math.MaxInt64))
	survives(s, uint64(math.MaxUint64))
	survives(s, float32(0.1), float32(math.Inf(-1)))
	survives(s, 1+2i)
	survives(s, [3]byte{1, 2, 3})
	survives(s, map[string]struct{}{"a": {}})
	survives(s, []struct{}{{}, {}})
	survives(s, [][0]int{{}, {}})
	survives(s, map[[2]int]string{{1, 2}: "a"})
	survives(s, huge, new(big.Int))
	survives(s, big.NewRat(1, 3))
	survives(s, account{}, account{"Ada", "secret", decimal{huge, -2}, new(0), map[string]any{"n": 1}, nil})
	survives(s, sql.NullString{}, sql.NullString{Valid: true})
	survives(s, sql.Null[float64]{V: 1.5, Valid: true})
	survives(s, sql.NullTime{}, sql.NullTime{Time: time.Unix(1, 2).UTC(), Valid: true})
	survives(s, must(url.Parse("https://ada:secret@shop.example/a%2Fb?q=1")))
	survives(s, net.ParseIP("192.0.2.1"))
	survives[any](s, nil, 1, int64(1), 1.0, "1", []byte("1"), json.Number("1"), huge, (*int)(nil), time.Second,
		[]any{nil, map[string]any{"a": []string{}}}, []map[string]any{{"id": uint8(1)}}, &percent{10},
		netip.MustParsePrefix("192.0.2.0/24"))
	survives[rule](s, nil, percent{10})

	s.expect(math.IsNaN(hit(s, math.NaN())), true)
	s.expect(math.Signbit(hit(s, math.Copysign(0, -1))), true)
	for _, addr := range []netip.Addr{{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::1%eth0")} {
		s.expect(hit(s, addr), addr)
	}
	parent := &family{}
	parent.children = []*family{{parent: parent}}
	got := hit(s, parent)
	s.expect(got.children[0].parent, got)
}

func TestATimeKeepsItsZoneAndItsRules(t *testing.T) {
	s, now := start(t), time.Now()
	parsed := must(time.Parse(time.RFC3339, "2024-05-01T00:00:00+05:45"))
	for _, want := range []time.Time{
		{}, now, now.UTC(), parsed, now.In(time.FixedZone("CET", 60)), time.Date(12000, 1, 1, 0, 0, 0, 1, time.UTC),
		now.In(must(time.LoadLocation("America/New_York"))), now.In(must(time.LoadLocation("Etc/GMT+5"))),
	} {
		for _, got := range []time.Time{hit(s, want), time.Time(hit(s, date(want))), want.In(hit(s, want.Location()))} {
			s.expect(got.Round(0).String(), want.Round(0).String())
			s.expect(got.AddDate(0, 6, 0).String(), want.AddDate(0, 6, 0).String())
			s.expect(got.Location().String(), want.Location().String())
		}
	}
	s.expect(hit(s, time.Time{}), time.Time{})
}

func TestALockIsNeverCachedLocked(t *testing.T) {
	s, locked := start(t), &struct{ sync.Mutex }{}
	locked.Lock()
	s.expect(hit(s, locked).TryLock(), true)
}

func TestWhatCannotBeStoredGoesToItsCallerAndIsReported(t *testing.T) {
	type stranger struct{}
	s, endless := start(t), map[string]any{}
	endless["self"] = endless
	for report, value := range map[string]any{
		"guard.Register": map[string]any{"a": stranger{}},
		"nested too":     endless,
		"errorString":    errors.New("a sentinel"),
	} {
		s.expect(reflect.ValueOf(get(s, report, value)).UnsafePointer(), reflect.ValueOf(value).UnsafePointer())
		s.expect(s.reported(report), true)
		s.expect(get[any](s, report, "again"), "again")
	}
	get(s, "func", account{onChange: func() {}})
	get(s, "chan", make(chan int))
	get(s, "handle", unique.Make("a"))
	get(s, "addresses", map[*int]int{new(1): 1})
	// Its last element knows the end by the address of a field.
	linked := list.New()
	linked.PushBack(1)
	get(s, "list", linked)
	s.expect(get(s, "list", linked).Back().Next() == nil, true)
	for _, report := range []string{"func()", "chan int", "unique.Handle", "are addresses", "list.Element"} {
		s.expect(s.reported(report), true)
	}
}

func TestTheWaitersOfAValueThatCannotBeStoredDoNotTakeTurns(t *testing.T) {
	for report, c := range map[string]struct {
		keyLength, tags int
		value           any
	}{
		"chan int":      {1, 0, make(chan int)},
		"1000":          {1, 1001, "row"},
		"too many tags": {4097, 512, "row"},
	} {
		t.Run(report, func(t *testing.T) {
			s, release, key := start(t), make(chan struct{}), strings.Repeat("k", c.keyLength)
			var loads atomic.Int64
			var callers sync.WaitGroup
			for range 6 {
				callers.Go(func() {
					got, err := guard.GetOrLoad(s.ctx, s.guard, key, func(context.Context) (any, error) {
						if loads.Add(1) == 1 {
							s.waitFor("guard_waiters", 5)
						} else {
							<-release
						}
						return c.value, nil
					}, numberedTags(c.tags))
					s.expect(got, c.value)
					s.expect(err, nil)
				})
			}
			s.until("all the waiters to load at once", func() bool { return loads.Load() == 6 })
			close(release)
			callers.Wait()
			s.expect(s.reported(report), true)
			s.expect(get[any](s, key, "not cached"), "not cached")
		})
	}
}

func TestAnEntryAtTheLimitOfTagsIsCached(t *testing.T) {
	s, key := start(t), strings.Repeat("k", 4096)
	get(s, key, 1, numberedTags(512))
	s.expect(get(s, key, 2), 1)
}

func numberedTags(count int) guard.Option {
	tags := make([]string, count)
	for n := range tags {
		tags[n] = fmt.Sprint(n)
	}
	return guard.Tags(tags...)
}

func TestAnEntryOfAnotherVersionOfAStructIsReloaded(t *testing.T) {
	s := start(t)
	{
		type user struct{ Name string }
		get(s, "k", []user{{"old"}})
	}
	{
		type user struct{ Email string }
		s.expect(get(s, "k", []user{{"renamed"}})[0].Email, "renamed")
	}
	type user struct{ Email, Name string }
	s.expect(get(s, "k", []user{{"a", "grown"}})[0].Name, "grown")
	s.expect(get(s, "k", []user{{"a", "unused"}})[0].Name, "grown")
}

func TestADamagedEntryNeverPanics(t *testing.T) {
	type row struct {
		account
		at     time.Time
		rule   rule
		byKind map[any][]*int
	}
	s, one := start(t), new(1)
	guard.Register(percent{})
	value := row{account{Name: "Ada", limit: one}, time.Unix(1, 0).In(must(time.LoadLocation("Asia/Tokyo"))), percent{1}, map[any][]*int{1: {one}}}
	get(s, "k", value)
	sound := must(s.redis.Do(s.ctx, "GUARD.PEEK", "k").StringSlice())[1]
	for at := range len(sound) {
		for _, damage := range []string{"\x00", "\x7f", "\xff\xff\xff\xff\xff\x7f"} {
			must(s.redis.Do(s.ctx, "GUARD.SETJ", "k", sound[:at]+damage+sound[at+1:]).Result())
			get(s, "k", value)
		}
		must(s.redis.Do(s.ctx, "GUARD.SETJ", "k", sound[:at]).Result())
		s.expect(get(s, "k", row{account: account{Name: "reloaded"}}).Name, "reloaded")
	}
}

func keyOf[A any](s *stage, name string, argument A) string {
	return must(guard.Cached[A, int](s.guard, name, nil).Key(argument))
}

func TestArgumentsThatDifferNeverShareAKey(t *testing.T) {
	type query struct {
		Text  string
		page  *int
		extra any
	}
	s, seen, noon := start(t), map[string]bool{}, time.Date(2024, 1, 1, 12, 0, 0, 0, time.UTC)
	keys := []string{keyOf(s, "user", "posts:7"), keyOf(s, "user", "posts%3A7"), keyOf(s, "user:posts", 7)}
	for _, q := range []query{
		{}, {Text: "\xff"}, {Text: "\xfe"}, {page: new(0)}, {page: new(2)}, {extra: 1}, {extra: "1"}, {extra: 1.0},
		{extra: []string{"a", "b"}}, {extra: []string{"a,b"}}, {extra: []string{"ab", ""}}, {extra: percent{}},
		{extra: big.NewInt(1)}, {extra: big.NewInt(-1)}, {extra: noon}, {extra: noon.In(time.FixedZone("", 3600))},
		{extra: noon.In(must(time.LoadLocation("Europe/Paris")))}, {extra: []string(nil)}, {extra: []string{}},
		{extra: sql.NullTime{}}, {extra: sql.NullTime{Time: time.Unix(0, 0).UTC()}},
	} {
		keys = append(keys, keyOf(s, "search", q))
	}
	for _, key := range keys {
		s.expect(seen[key], false)
		seen[key] = true
	}
	_, err := guard.Cached[func(), int](s.guard, "f", nil).Get(s.ctx, func() {})
	s.expectError(err, "cannot be a key")
	_, err = guard.GetOrLoadMany[int, int](s.ctx, s.guard, []int{1, 2}, func(int) string { return "same" }, nil)
	s.expectError(err, "for both 1 and 2")
}

func TestAnIDIsSpeltAsTheDatabaseSpellsIt(t *testing.T) {
	type uuid [16]byte
	type nullUUID struct {
		bytes uuid
		Valid bool
	}
	s, id := start(t), uuid{0: 0x01, 5: 0xab, 15: 0xff}
	s.expect(keyOf(s, "f", id), "f:01000000-00ab-0000-0000-0000000000ff")
	s.expect(keyOf(s, "f", nullUUID{id, true}), keyOf(s, "f", id))
	s.expect(keyOf(s, "f", sql.NullInt64{Int64: 7, Valid: true}), "f:7")
	s.expect(keyOf(s, "f", sql.Null[string]{V: "a:b", Valid: true}), "f:a%3Ab")

	null := keyOf(s, "f", sql.NullString{})
	for _, text := range []string{"", null[len("f:"):]} {
		s.expect(keyOf(s, "f", sql.NullString{String: text, Valid: true}) == null, false)
	}
}

func TestGuardctlSpellsKeysAsCachedDoes(t *testing.T) {
	s := start(t)
	ids := must(exec.Command("../conformance/gate-odd-ids", "unix://"+s.socket, "echo:", "{id}").Output())
	echo := guard.Cached(s.guard, "echo", func(_ context.Context, id string) (string, error) { return id, nil })
	for id := range strings.SplitSeq(strings.TrimSpace(string(ids)), "\n") {
		s.expect(must(echo.Get(s.ctx, id)), id)
	}
	_, err := echo.Get(s.ctx, "43")
	s.expect(errors.Is(err, guard.ErrNotFound), true)
}

func TestEqualArgumentsShareAKey(t *testing.T) {
	s, one, filters := start(t), new(1), map[int]string{}
	for n := range 50 {
		filters[n] = "on"
	}
	first, second := keyOf(s, "f", filters), keyOf(s, "f", filters)
	s.expect(first, second)
	s.expect(keyOf(s, "f", []*int{one, one}), keyOf(s, "f", []*int{new(1), new(1)}))
	s.expect(keyOf(s, "product", uint16(7)), "product:7")
	s.expect(keyOf(s, "f", big.NewInt(0)), keyOf(s, "f", new(big.Int).Sub(big.NewInt(1), big.NewInt(1))))
	idle, locked := &struct{ sync.Mutex }{}, &struct{ sync.Mutex }{}
	locked.Lock()
	s.expect(keyOf(s, "f", idle), keyOf(s, "f", locked))
	now := time.Now()
	zone, _ := now.Zone()
	s.expect(keyOf(s, "f", now), keyOf(s, "f", now.Round(0)))
	s.expect(keyOf(s, "f", now) == keyOf(s, "f", now.UTC()), zone == "UTC")
}

func TestAKeyKeepsItsMeaningWhenItsStructChanges(t *testing.T) {
	type (
		first     struct{ Tenant, ID int }
		reordered struct{ ID, Tenant int }
		unsigned  struct{ Tenant, ID uint }
		grown     struct{ Tenant, Page, ID int }
	)
	s := start(t)
	key := keyOf(s, "f", first{Tenant: 1, ID: 2})
	s.expect(keyOf(s, "f", reordered{Tenant: 1, ID: 2}), key)
	s.expect(keyOf(s, "f", grown{Tenant: 1, ID: 2}), key)
	s.expect(keyOf(s, "f", reordered{Tenant: 2, ID: 1}) == key, false)
	s.expect(keyOf(s, "f", unsigned{Tenant: 2, ID: 4}) == key, false)
}

func TestARefreshLoadsTheArgumentAsItWasGiven(t *testing.T) {
	type query struct {
		page  int
		extra any
	}
	type uncopyable struct{}
	s, changed := start(t), make(chan struct{})
	for _, extra := range []any{nil, uncopyable{}} {
		var refreshing atomic.Bool
		page := guard.Cached(s.guard, "page", func(_ context.Context, q *query) (string, error) {
			if !refreshing.Load() {
				return "old", nil
			}
			if extra == nil {
				<-changed
			}
			return fmt.Sprint("page ", q.page), nil
		}, guard.Stale(time.Hour))
		q := &query{1, extra}
		must(page.Get(s.ctx, q))
		must(s.redis.Do(s.ctx, "GUARD.SOFTDEL", must(page.Key(q))).Result())
		refreshing.Store(true)
		got := must(page.Get(s.ctx, q))
		if q.page++; extra == nil {
			close(changed)
			s.until("the refresh", func() bool { got = must(page.Get(s.ctx, &query{1, nil})); return got != "old" })
		}
		s.expect(got, "page 1")
	}
}
