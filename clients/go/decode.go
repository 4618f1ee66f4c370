package guard

import (
	"encoding/binary"
	"errors"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"time"
)

var errOtherType = errors.New("it was stored from another type, or another version of this one")

// decode changes *into only if it succeeds.
func decode[V any](text string, into *V) (err error) {
	rest, ok := strings.CutPrefix(text, shapeOf(reflect.TypeFor[V]()).fingerprint)
	if !ok {
		return errOtherType
	}
	defer catch(&err)
	var value V
	d := decoder{in: rest}
	if d.value(reflect.ValueOf(&value).Elem()); d.in != "" {
		refuse("it is too long")
	}
	*into = value
	return nil
}

// A decoder mirrors [encoder], and trusts nothing that it reads.
type decoder struct {
	in       string
	pointers []reflect.Value
	nesting  int
}

func (d *decoder) take(n uint64) (taken string) {
	if n > uint64(len(d.in)) {
		refuse("it is too short")
	}
	taken, d.in = d.in[:n], d.in[n:]
	return taken
}

func (d *decoder) uint() uint64 {
	n, size := binary.Uvarint([]byte(d.in[:min(len(d.in), binary.MaxVarintLen64)]))
	if size <= 0 {
		refuse("it has a broken number")
	}
	d.in = d.in[size:]
	return n
}

func (d *decoder) int() int64 {
	n := d.uint()
	return int64(n>>1) ^ -int64(n&1)
}

func (d *decoder) float() float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64([]byte(d.take(8))))
}

func (d *decoder) string() string { return d.take(d.uint()) }

// value needs an addressable, zero v.
func (d *decoder) value(v reflect.Value) {
	if d.nesting++; d.nesting > maxNesting {
		refuse("it is nested too deeply")
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		v.SetString(d.string())
	case v.CanInt():
		n := d.int()
		if v.SetInt(n); v.Int() != n {
			refuse("%d is too large for a %v", n, v.Type())
		}
	case v.CanUint():
		n := d.uint()
		if v.SetUint(n); v.Uint() != n {
			refuse("%d is too large for a %v", n, v.Type())
		}
	case v.CanFloat():
		v.SetFloat(d.float())
	case v.CanComplex():
		v.SetComplex(complex(d.float(), d.float()))
	case kind == reflect.Struct:
		d.fields(v)
	case kind == reflect.Array:
		d.elements(v)
	default:
		if lead := d.uint(); lead > 0 {
			d.nonZero(v, lead-1)
		}
	}
	d.nesting--
}

func (d *decoder) nonZero(v reflect.Value, n uint64) {
	switch t, kind := v.Type(), v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.Pointer && n > 0:
		if n > uint64(len(d.pointers)) || d.pointers[n-1].Type() != t {
			refuse("it has a broken pointer")
		}
		v.Set(d.pointers[n-1])
	case t == locationType:
		v.Set(reflect.ValueOf(d.time().Location()))
	case kind == reflect.Pointer:
		target := reflect.New(t.Elem()).Convert(t)
		v.Set(target)
		d.pointers = append(d.pointers, target)
		d.value(target.Elem())
	case n > uint64(len(d.in)):
		refuse("it is too short")
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(t, int(n), int(n)))
		d.elements(v)
	case kind == reflect.Map:
		v.Set(reflect.MakeMapWithSize(t, int(n)))
		for range n {
			key := d.fresh(t.Key())
			if !key.Comparable() {
				refuse("it has a broken map")
			}
			v.SetMapIndex(key, d.fresh(t.Elem()))
		}
	case kind == reflect.Interface:
		held, ok := registered.Load(d.take(fingerprintSize))
		if !ok || !held.(reflect.Type).Implements(t) {
			refuse("a %v holds a type that guard.Register has not allowed here", t)
		}
		v.Set(d.fresh(held.(reflect.Type)))
	default:
		refuse("it holds a %v", t)
	}
}

func (d *decoder) fresh(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	d.value(v)
	return v
}

func (d *decoder) elements(v reflect.Value) {
	if v.Kind() == reflect.Array && v.Len() == 0 {
		d.uint()
	}
	if v.Type().Elem().Kind() == reflect.Uint8 {
		copy(v.Bytes(), d.take(uint64(v.Len())))
		return
	}
	for i := range v.Len() {
		d.value(v.Index(i))
	}
}

func (d *decoder) fields(v reflect.Value) {
	switch form := shapeOf(v.Type()).form; {
	case form == asTime:
		*pointerTo[time.Time](v) = d.time()
	case form == asAddr:
		if pointerTo[netip.Addr](v).UnmarshalBinary([]byte(d.string())) != nil {
			refuse("it has a broken address")
		}
	case form != byFields || v.NumField() == 0:
		d.uint()
	default:
		for i := range v.NumField() {
			d.value(field(v, i))
		}
	}
}

func (d *decoder) time() time.Time {
	t := time.Unix(d.int(), d.int())
	switch d.uint() {
	case inUTC:
		return t.UTC()
	case inLocal:
		return t
	case inFixedZone:
		return t.In(time.FixedZone(d.string(), int(d.int())))
	default:
		return zoned(t, d.string(), int(d.int()))
	}
}
