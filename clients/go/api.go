package guard

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// GetOrLoad returns the value of key. If that is missing, one caller among all processes runs load
// and the others wait for its result. "No such row" is [ErrNotFound].
//
// The loader must use the context that it is given. A refresh runs it in the background, with the
// values of ctx but not its deadline.
func GetOrLoad[V any](ctx context.Context, g *Guard, key string, load func(context.Context) (V, error), options ...Option) (V, error) {
	wants := []want[V]{{key: g.config.Prefix + key}}
	err := read(ctx, g, wants, options, func(ctx context.Context, _ []int) (map[int]V, error) {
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
	wants, distinct, owners := make([]want[V], 0, len(ids)), make([]ID, 0, len(ids)), make(map[string]ID, len(ids))
	for _, id := range ids {
		key := g.config.Prefix + keyOf(id)
		if owner, seen := owners[key]; !seen {
			owners[key], wants, distinct = id, append(wants, want[V]{key: key}), append(distinct, id)
		} else if owner != id {
			return nil, fmt.Errorf("guard: keyOf gives %q for both %v and %v", key, owner, id)
		}
	}
	err := read(ctx, g, wants, options, func(ctx context.Context, places []int) (map[int]V, error) {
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
	return GetOrLoad(ctx, f.g, key, func(ctx context.Context) (V, error) { return f.load(ctx, argument) }, f.options...)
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

// Without this, "posts:7" under the name "user" would be 7 under "user:posts".
var keyEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

// Key is the key for an argument. An integer or a string is spelt out, with % and : escaped as in
// a URL. Anything else is a SHA-256 of all that it holds.
func (f *Func[A, V]) Key(argument A) (string, error) {
	switch value := reflect.ValueOf(&argument).Elem(); {
	case value.Kind() == reflect.String:
		return f.name + ":" + keyEscaper.Replace(value.String()), nil
	case value.CanInt():
		return f.name + ":" + strconv.FormatInt(value.Int(), 10), nil
	case value.CanUint():
		return f.name + ":" + strconv.FormatUint(value.Uint(), 10), nil
	default:
		e := encoder{canonical: true}
		if err := e.run(value); err != nil {
			return "", fmt.Errorf("guard: the argument of %q cannot be a key: %w", f.name, err)
		}
		sum := sha256.Sum256(e.out)
		return f.name + ":" + hex.EncodeToString(sum[:]), nil
	}
}
