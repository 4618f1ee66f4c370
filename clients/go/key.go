package guard

import (
	"crypto/sha256"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Without this, "posts:7" under the name "user" would be 7 under "user:posts".
var keyEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

// Key is the key for an argument. An integer, a string or a UUID is spelt out, with % and :
// escaped as in a URL. Anything else is a SHA-256 of all that it holds.
func (f *Func[A, V]) Key(argument A) (string, error) {
	value := reflect.ValueOf(&argument).Elem()
	if id, ok := spellID(value); ok {
		return f.name + ":" + id, nil
	}
	e := encoder{canonical: true}
	if err := e.run(value); err != nil {
		return "", fmt.Errorf("guard: the argument of %q cannot be a key: %w", f.name, err)
	}
	return fmt.Sprintf("%s:%%%%%x", f.name, sha256.Sum256(e.out)), nil
}

// spellID spells an id as the database does, so that guardctl can name its key.
func spellID(v reflect.Value) (string, bool) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return keyEscaper.Replace(v.String()), true
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), true
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), true
	case kind == reflect.Array && v.Len() == 16 && v.Type().Elem().Kind() == reflect.Uint8:
		b := v.Bytes()
		return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]), true
	case kind == reflect.Struct && v.NumField() == 2 && isValidFlag(v, 1): // as in sql.Null and pgtype
		return spellID(v.Field(0))
	}
	return "", false
}

func isValidFlag(v reflect.Value, i int) bool {
	return v.Field(i).Kind() == reflect.Bool && v.Field(i).Bool() && v.Type().Field(i).Name == "Valid"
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
