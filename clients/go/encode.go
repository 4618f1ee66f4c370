package guard

import (
	"encoding/binary"
	"math"
	"net/netip"
	"reflect"
	"time"
	"unsafe"
)

func encode[V any](value *V) ([]byte, error) {
	e := encoder{out: []byte(shapeOf(reflect.TypeFor[V]()).fingerprint)}
	err := e.run(reflect.ValueOf(value).Elem())
	return e.out, err
}

type encoder struct {
	out []byte
	// canonical gives equal values equal bytes, for keys. They cannot be decoded.
	canonical bool
	pointers  map[pointer]uint64
	sentinels []pointer
	nesting   int
}

type pointer struct {
	to reflect.Type
	at unsafe.Pointer // only compared
}

func (e *encoder) run(v reflect.Value) (err error) {
	defer catch(&err)
	e.value(v)
	for _, p := range e.sentinels {
		if e.pointers[p] > 0 {
			refuse("a %v points to a field, which its copy would not", p.to)
		}
	}
	return nil
}

func (e *encoder) uint(n uint64) { e.out = binary.AppendUvarint(e.out, n) }
func (e *encoder) int(n int64)   { e.out = binary.AppendVarint(e.out, n) }
func (e *encoder) float(f float64) {
	e.out = binary.LittleEndian.AppendUint64(e.out, math.Float64bits(f))
}

func (e *encoder) string(s string) {
	e.uint(uint64(len(s)))
	e.out = append(e.out, s...)
}

// value needs an addressable v. Whatever can be nil starts with a number that is 0 for nil. Every
// value takes a byte at least, so that a decoder can check a length against what is left.
func (e *encoder) value(v reflect.Value) {
	if e.nesting++; e.nesting > maxNesting {
		refuse("a %v is nested too deeply, or contains itself", v.Type())
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		e.string(v.String())
	case v.CanInt():
		e.int(v.Int())
	case v.CanUint():
		e.uint(v.Uint())
	case v.CanFloat():
		e.float(v.Float())
	case v.CanComplex():
		e.float(real(v.Complex()))
		e.float(imag(v.Complex()))
	case kind == reflect.Struct:
		e.fields(v)
	case kind == reflect.Array:
		e.elements(v)
	case v.IsZero():
		e.uint(0)
	case kind == reflect.Bool:
		e.uint(1)
	case kind == reflect.Slice:
		e.uint(uint64(v.Len()) + 1)
		e.elements(v)
	case kind == reflect.Map:
		e.entries(v)
	case kind == reflect.Pointer:
		e.pointer(v)
	case kind == reflect.Interface:
		t := v.Elem().Type()
		fingerprint := shapeOf(t).fingerprint
		if known, _ := registered.Load(fingerprint); known != t && !e.canonical {
			refuse("an interface holds a %v: allow that type with guard.Register", t)
		}
		e.uint(1)
		e.out = append(e.out, fingerprint...)
		e.value(addressable(v.Elem()))
	default:
		refuse("it holds a %v", v.Type())
	}
	e.nesting--
}

func (e *encoder) elements(v reflect.Value) {
	if v.Kind() == reflect.Array && v.Len() == 0 {
		e.uint(0)
	}
	if v.Type().Elem().Kind() == reflect.Uint8 {
		e.out = append(e.out, v.Bytes()...)
		return
	}
	for i := range v.Len() {
		e.value(v.Index(i))
	}
}

func (e *encoder) fields(v reflect.Value) {
	s := shapeOf(v.Type())
	switch form := s.form; {
	case form == asTime:
		e.time(*pointerTo[time.Time](v))
	case form == asAddr:
		text, _ := pointerTo[netip.Addr](v).MarshalBinary() // it cannot fail
		e.string(string(text))
	case form == refused && !v.IsZero():
		refuse("it holds a %v", v.Type())
	case form != byFields || v.NumField() == 0:
		e.uint(0)
	case e.canonical:
		e.namedFields(v)
	default:
		for i := range v.NumField() {
			e.value(field(v, i))
		}
		for _, i := range s.sentinels {
			e.sentinels = append(e.sentinels, pointer{v.Field(i).Addr().Type(), v.Field(i).Addr().UnsafePointer()})
		}
	}
}

func (e *encoder) entries(v reflect.Value) {
	if v.Type().Key().Kind() == reflect.Pointer && v.Len() > 0 {
		refuse("the keys of a %v are addresses", v.Type())
	}
	if e.uint(uint64(v.Len()) + 1); e.canonical {
		e.sortedEntries(v)
		return
	}
	for key, value := range v.Seq2() {
		e.value(addressable(key))
		e.value(addressable(value))
	}
}

// pointer writes 1 and the value, or for the nth pointer that was already met, n+1.
func (e *encoder) pointer(v reflect.Value) {
	p := pointer{v.Type(), v.UnsafePointer()}
	if number, met := e.pointers[p]; met {
		e.uint(number + 1)
		return
	}
	if e.uint(1); v.Type() == locationType {
		e.time(time.Unix(0, 0).In(*pointerTo[*time.Location](v)))
		return
	}
	if !e.canonical {
		if e.pointers == nil {
			e.pointers = map[pointer]uint64{}
		}
		e.pointers[p] = uint64(len(e.pointers)) + 1
	}
	e.value(v.Elem())
}

func (e *encoder) time(t time.Time) {
	e.int(t.Unix())
	e.int(int64(t.Nanosecond()))
	name := t.Location().String()
	abbreviation, offset := t.Zone()
	switch from, to := t.ZoneBounds(); {
	case e.canonical:
		if from.IsZero() && to.IsZero() {
			name = abbreviation // so Local is UTC on a host where it is
		}
	case t.Location() == time.UTC:
		e.uint(inUTC)
		return
	case t.Location() == time.Local:
		e.uint(inLocal)
		return
	case from.IsZero() && to.IsZero() && abbreviation == name:
		e.uint(inFixedZone)
	default:
		zoned(t, name, offset)
		e.uint(inNamedZone)
	}
	e.string(name)
	e.int(int64(offset))
}
