package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand"
	"reflect"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// objectSamples has three lines for a kind: its zero value, one in which everything is there but empty, and a full
// one. A line holds a name, the SHA-256 of Go's JSON with sorted keys, and Go's protobuf in base64.
func objectSamples(kind schema.GroupVersionKind) map[string]string {
	lines := map[string]string{}
	for _, variant := range []string{"zero", "hollow", "full"} {
		object := must(scheme.New(kind))
		if variant != "zero" {
			filler{rand.New(rand.NewSource(1)), variant == "hollow"}.fill(reflect.ValueOf(object).Elem())
		}
		object.GetObjectKind().SetGroupVersionKind(kind)
		// The first pass settles what JSON cannot say, such as a pointer to the zero time.
		_, answer := storeAndRead(kind, must(json.Marshal(object)))
		stored, answer := storeAndRead(kind, answer)
		lines[variant] = fmt.Sprintf("%s/%s/%s %x %s\n", kind.GroupVersion(), kind.Kind, variant,
			sha256.Sum256(withSortedKeys(answer)), base64.StdEncoding.EncodeToString(stored))
	}
	return lines
}

func storeAndRead(kind schema.GroupVersionKind, request []byte) (stored, answer []byte) {
	serializer := protobuf.NewSerializer(scheme, scheme)
	object := must(scheme.New(kind))
	check(json.Unmarshal(request, object))
	stored = must(runtime.Encode(serializer, object))
	object = must(runtime.Decode(serializer, stored))
	if set, ok := object.(*appsv1.StatefulSet); ok {
		// kube-apiserver does this as it converts from its internal version.
		for index := range set.Spec.VolumeClaimTemplates {
			set.Spec.VolumeClaimTemplates[index].TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}
		}
	}
	return stored, must(json.Marshal(object))
}

func withSortedKeys(text []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var tree any
	check(decoder.Decode(&tree))
	return must(json.Marshal(tree))
}

type filler struct {
	*rand.Rand
	hollow bool
}

func (f filler) fill(value reflect.Value) {
	goType := value.Type()
	switch kind := goType.Kind(); {
	case specialTypes[goType] != "":
		if !f.hollow {
			value.Set(reflect.ValueOf(f.special(specialTypes[goType])))
		}
	case kind == reflect.Pointer:
		value.Set(reflect.New(goType.Elem()))
		f.fill(value.Elem())
	case kind == reflect.Struct:
		for index := range value.NumField() {
			if !containsItself(goType, goType.Field(index)) {
				f.fill(value.Field(index))
			}
		}
	case kind == reflect.Slice:
		for range f.count(goType.Elem()) {
			value.Set(reflect.Append(value, f.filled(goType.Elem())))
		}
	case kind == reflect.Map:
		value.Set(reflect.MakeMap(goType))
		for range f.count(goType.Elem()) {
			value.SetMapIndex(f.filled(goType.Key()), f.filled(goType.Elem()))
		}
	case f.hollow:
	case kind == reflect.String:
		value.SetString(f.text())
	case kind == reflect.Bool:
		value.SetBool(true)
	default:
		value.SetInt(int64(f.Uint64())>>(64-goType.Bits()+f.Intn(28)) | 1)
	}
}

func (f filler) filled(goType reflect.Type) reflect.Value {
	value := reflect.New(goType).Elem()
	f.fill(value)
	return value
}

// count keeps the samples small: only what has no fields of its own comes twice.
func (f filler) count(element reflect.Type) int {
	if f.hollow || element.Kind() == reflect.Struct && specialTypes[element] == "" {
		return 1
	}
	return 2
}

func (f filler) text() string {
	letters := []rune("abcdefghijklmnopqrstuvwxyzABCXYZ019<é\"")
	return string([]rune{letters[f.Intn(len(letters))], letters[f.Intn(len(letters))]})
}

func (f filler) special(name string) any {
	moment := time.Unix(f.Int63n(5e9)-1e9, f.Int63n(1e9))
	switch name {
	case "time":
		return metav1.NewTime(moment)
	case "microtime":
		return metav1.NewMicroTime(moment)
	case "fieldsv1":
		var fields metav1.FieldsV1
		check(json.Unmarshal([]byte(`{"f:a":{}}`), &fields))
		return fields
	case "raw":
		return runtime.RawExtension{Raw: []byte(`{"a":[1,null]}`)}
	case "quantity":
		return resource.MustParse(fmt.Sprint(f.Intn(5000), []string{"", "m", "Mi", "e3"}[f.Intn(4)]))
	case "intorstring":
		return []intstr.IntOrString{intstr.FromInt32(f.Int31n(999) - 99), intstr.FromString(f.text())}[f.Intn(2)]
	}
	return []byte{0xff, byte(f.Intn(256))}
}

// quantitySamples has lines of a quantity as it is given and as it is stored.
func quantitySamples() string {
	var out bytes.Buffer
	numbers := []string{"0", "1", "+1", "-1", "01", "1.", ".5", "0.1", "1.5", "1.500", "1.234", "8", "12", "1000", "1024", "+123456789012"}
	for _, number := range numbers {
		for _, suffix := range []string{"", "n", "m", "k", "G", "Ki", "Gi", "Pi", "e3", "E3", "e-2", "e0", "e-12"} {
			quantity := resource.MustParse(number + suffix)
			fmt.Fprintln(&out, number+suffix, quantity.String())
		}
	}
	return out.String()
}
