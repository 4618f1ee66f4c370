package guard

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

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

// namedFields leaves out what is zero, so that a key keeps its meaning when a deploy reorders a
// struct's fields or adds one.
func (e *encoder) namedFields(v reflect.Value) {
	if n, ok := v.Addr().Interface().(*big.Int); ok { // its zero has two forms
		e.string(n.Text(16))
		return
	}
	var parts []string
	for i := range v.NumField() {
		f, name := field(v, i), v.Type().Field(i).Name
		// Marshalling a protobuf message sets its sizeCache.
		if f.IsZero() || name == "sizeCache" && v.Field(0).Type().PkgPath() == protobuf {
			continue
		}
		if part := e.apart(f); part != e.apart(reflect.New(f.Type()).Elem()) {
			parts = append(parts, name+" "+f.Kind().String()+" "+part)
		}
	}
	e.sorted(parts)
}

func (e *encoder) sortedEntries(v reflect.Value) {
	var parts []string
	for key, value := range v.Seq2() {
		parts = append(parts, e.apart(addressable(key))+e.apart(addressable(value)))
	}
	e.sorted(parts)
}

func (e *encoder) apart(v reflect.Value) string {
	part := encoder{canonical: true, nesting: e.nesting}
	part.value(v)
	return string(part.out)
}

func (e *encoder) sorted(parts []string) {
	e.uint(uint64(len(parts)))
	slices.Sort(parts)
	for _, part := range parts {
		e.string(part)
	}
}
