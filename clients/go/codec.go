package guard

// An entry is the fingerprint of its type and then all that the value holds, field by field. JSON,
// gob and the like drop unexported fields, zones, or the difference between nil and empty, and fill
// half a struct from another version's entry. No method of a value is ever called.

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	fingerprintSize = 8
	maxNesting      = 10_000
	protobuf        = "google.golang.org/protobuf/internal/impl"
)

// A form is how a struct is stored.
type form int

const (
	byFields form = iota
	asTime        // by its zone's name, and without the monotonic clock
	asAddr        // netip compares its pointers
	asZero        // a lock, or a protobuf message's link to its descriptor
	refused       // it means something only in this process
)

type shape struct {
	fingerprint string
	form        form
	// sentinels are the fields that are nodes of a linked structure, as the root of a list.List is.
	// Its code knows them by their address.
	sentinels []int
}

var (
	shapes     sync.Map // reflect.Type to *shape
	registered sync.Map // fingerprint to reflect.Type
	locations  sync.Map // name to *time.Location

	timeType, locationType = reflect.TypeFor[time.Time](), reflect.TypeFor[*time.Location]()
)

// Register allows the types of these values in fields, elements and results of interface type.
// Call it at start-up in every process. Numbers, strings, times and what encoding/json puts in an
// `any` are allowed already.
func Register(examples ...any) {
	for _, example := range examples {
		if t := reflect.TypeOf(example); t != nil {
			for _, t := range []reflect.Type{t, reflect.PointerTo(t), reflect.SliceOf(t), reflect.MapOf(reflect.TypeFor[string](), t)} {
				registered.Store(shapeOf(t).fingerprint, t)
			}
		}
	}
}

func init() {
	Register(false, "", 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0),
		uint64(0), float32(0), 0.0, complex64(0), 0i, []byte{}, [16]byte{}, []any{}, map[string]any{}, time.Time{},
		time.Second, json.Number(""), json.RawMessage{}, big.Int{}, big.Rat{}, big.Float{}, netip.Addr{}, netip.Prefix{})
}

func shapeOf(t reflect.Type) *shape {
	if known, ok := shapes.Load(t); ok {
		return known.(*shape)
	}
	var text strings.Builder
	describe(&text, t, map[reflect.Type]bool{})
	sum := sha256.Sum256([]byte(text.String()))
	s := &shape{string(sum[:fingerprintSize]), formOf(t), nil}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if isLinked(f.Type) {
				s.sentinels = append(s.sentinels, f.Index[0])
			}
		}
	}
	shapes.Store(t, s)
	return s
}

func isLinked(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool {
		return f.Type == reflect.PointerTo(t)
	})
}

func formOf(t reflect.Type) form {
	switch name := t.PkgPath() + "." + t.Name(); {
	case t.Kind() != reflect.Struct:
	case t.ConvertibleTo(timeType):
		return asTime
	case t.ConvertibleTo(reflect.TypeFor[netip.Addr]()):
		return asAddr
	case name == "sync.Mutex" || name == "sync.RWMutex" || name == protobuf+".MessageState":
		return asZero
	case t.PkgPath() == "unique" || name == "os.file":
		return refused
	}
	return byFields
}

func describe(text *strings.Builder, t reflect.Type, seen map[reflect.Type]bool) {
	fmt.Fprintf(text, "(%s %v %v", t.PkgPath(), t, t.Kind())
	defer text.WriteByte(')')
	if seen[t] || t == locationType || formOf(t) != byFields {
		return
	}
	switch seen[t] = true; t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			text.WriteString(field.Name)
			describe(text, field.Type, seen)
		}
	case reflect.Map:
		describe(text, t.Key(), seen)
		describe(text, t.Elem(), seen)
	case reflect.Array:
		fmt.Fprint(text, t.Len())
		describe(text, t.Elem(), seen)
	case reflect.Pointer, reflect.Slice:
		describe(text, t.Elem(), seen)
	}
}

// field returns a field of an addressable struct, writable even if it is unexported.
func field(v reflect.Value, i int) reflect.Value {
	f := v.Field(i)
	if f.CanSet() {
		return f
	}
	return viewAs(f, f.Type())
}

// viewAs needs an addressable v whose type has the same underlying type as t, and so its layout.
func viewAs(v reflect.Value, t reflect.Type) reflect.Value {
	return reflect.NewAt(t, v.Addr().UnsafePointer()).Elem()
}

func pointerTo[T any](v reflect.Value) *T {
	return viewAs(v, reflect.TypeFor[T]()).Addr().Interface().(*T)
}

func addressable(v reflect.Value) reflect.Value {
	clone := reflect.New(v.Type()).Elem()
	clone.Set(v)
	return clone
}

// A misfit unwinds the recursion of an encoder or a decoder.
type misfit struct{ error }

func refuse(format string, args ...any) { panic(misfit{fmt.Errorf(format, args...)}) }

func catch(err *error) {
	if cause := recover(); cause != nil {
		m, ok := cause.(misfit)
		if !ok {
			panic(cause)
		}
		*err = m.error
	}
}

// A zone is found again by its name, and must then give the same offset.
func zoned(t time.Time, name string, offset int) time.Time {
	location, ok := locations.Load(name)
	if !ok {
		loaded, err := time.LoadLocation(name)
		if err != nil {
			refuse("the time zone %q is not known here", name)
		}
		location, _ = locations.LoadOrStore(name, loaded)
	}
	t = t.In(location.(*time.Location))
	if _, actual := t.Zone(); actual != offset {
		refuse("the time zone %q has other rules here", name)
	}
	return t
}

const (
	inUTC = iota
	inLocal
	inFixedZone
	inNamedZone
)
