package guard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
)

// GetOrLoad returns the value of key. If that is missing, one caller among all processes runs load
// and the others wait for its result. "No such row" is [ErrNotFound].
//
// The loader must use the context that it is given. A refresh runs it in the background, with the
// values of ctx but not its deadline, so it must not use variables that the caller goes on to change.
func GetOrLoad[V any](ctx context.Context, g *Guard, key string, load func(context.Context) (V, error), options ...Option) (V, error) {
	wants := []want[V]{{key: g.config.Prefix + key}}
	err := read(ctx, g, wants, nil, options, func(ctx context.Context, _ []int) (map[int]V, error) {
		value, err := load(ctx)
		if errors.Is(err, sql.ErrNoRows) {
			return nil, nil
		}
		return map[int]V{0: value}, err
	})
	if err == nil && !wants[0].found {
		err = ErrNotFound
	}
	return wants[0].value, err
}

// GetOrLoadMany returns the rows that exist among ids. The loader gets the missing ids in one call,
// and leaves out those with no row. It is called again only for a refresh, or for ids whose lease
// comes later.
func GetOrLoadMany[ID comparable, V any](ctx context.Context, g *Guard, ids []ID, keyOf func(ID) string, load func(context.Context, []ID) (map[ID]V, error), options ...Option) (map[ID]V, error) {
	wants, distinct, places := make([]want[V], 0, len(ids)), make([]ID, 0, len(ids)), make(map[string]int, len(ids))
	for _, id := range ids {
		key := g.config.Prefix + keyOf(id)
		if place, seen := places[key]; !seen {
			places[key], wants, distinct = len(wants), append(wants, want[V]{key: key}), append(distinct, id)
		} else if owner := distinct[place]; owner != id {
			return nil, fmt.Errorf("guard: keyOf gives %q for both %v and %v", key, owner, id)
		}
	}
	err := read(ctx, g, wants, places, options, func(ctx context.Context, places []int) (map[int]V, error) {
		missing := make([]ID, len(places))
		for i, place := range places {
			missing[i] = distinct[place]
		}
		rows, err := load(ctx, missing)
		values := make(map[int]V, len(rows))
		for _, place := range places {
			if value, ok := rows[distinct[place]]; ok {
				values[place] = value
			}
		}
		return values, err
	})
	if err != nil {
		return nil, err
	}
	rows := make(map[ID]V, len(wants))
	for place := range wants {
		if wants[place].found {
			rows[distinct[place]] = wants[place].value
		}
	}
	return rows, nil
}

// A Func is a function whose results are cached by its argument.
type Func[A, V any] struct {
	g       *Guard
	name    string
	load    func(context.Context, A) (V, error)
	options []Option
}

// Cached wraps load. Its keys are name, a colon and the argument; use a struct for several.
func Cached[A, V any](g *Guard, name string, load func(context.Context, A) (V, error), options ...Option) *Func[A, V] {
	return &Func[A, V]{g, name, load, options}
}

// Get is [GetOrLoad] for this argument.
func (f *Func[A, V]) Get(ctx context.Context, argument A) (V, error) {
	key, err := f.Key(argument)
	if err != nil {
		return *new(V), err
	}
	// The caller may change what the argument points to while a refresh runs, so that gets a copy.
	detach := func() bool {
		text, err := encode(&argument)
		return err == nil && decode(string(text), &argument) == nil
	}
	options := append(slices.Clip(f.options), func(s *settings) { s.detach = detach })
	return GetOrLoad(ctx, f.g, key, func(ctx context.Context) (V, error) { return f.load(ctx, argument) }, options...)
}

// Invalidate is [Guard.Invalidate] for these arguments.
func (f *Func[A, V]) Invalidate(ctx context.Context, arguments ...A) error {
	var keys []string
	var errs error
	for _, argument := range arguments {
		if key, err := f.Key(argument); err != nil {
			errs = errors.Join(errs, err)
		} else {
			keys = append(keys, key)
		}
	}
	return errors.Join(errs, f.g.Invalidate(ctx, keys...))
}
