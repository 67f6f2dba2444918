package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func init() { outputs["src/catalog/builtin/messages/table.txt"] = messageTable }

// The format is described, and read, in src/catalog/builtin/messages/table.rs.
const messageTableHead = "format 1\nGenerated from k8s.io/api by scripts/generate-builtin. Do not edit."

// The reader keeps one bit for each field of a message.
const maxFields = 128

// specialTypes write their own JSON.
var specialTypes = map[reflect.Type]string{
	reflect.TypeFor[metav1.Time]():          "time",
	reflect.TypeFor[metav1.MicroTime]():     "microtime",
	reflect.TypeFor[metav1.FieldsV1]():      "fieldsv1",
	reflect.TypeFor[resource.Quantity]():    "quantity",
	reflect.TypeFor[intstr.IntOrString]():   "intorstring",
	reflect.TypeFor[runtime.RawExtension](): "raw",
	reflect.TypeFor[[]byte]():               "bytes",
}

// objectKinds are the kinds that have an ObjectMeta, in order.
func objectKinds() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for kind, goType := range scheme.AllKnownTypes() {
		if _, ok := goType.FieldByName("ObjectMeta"); ok {
			kinds = append(kinds, kind)
		}
	}
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int {
		return cmp.Or(cmp.Compare(a.GroupVersion().String(), b.GroupVersion().String()), cmp.Compare(a.Kind, b.Kind))
	})
	return kinds
}

// messageBlocks holds the text of each message by its name. It is "" while the message is being described.
type messageBlocks map[string]string

func messageTable() []byte {
	blocks := messageBlocks{}
	var kinds []string
	for _, kind := range objectKinds() {
		name := blocks.message(scheme.AllKnownTypes()[kind])
		kinds = append(kinds, fmt.Sprint(kind.GroupVersion(), " ", kind.Kind, " ", name))
	}
	parts := []string{messageTableHead, strings.Join(kinds, "\n")}
	for _, name := range slices.Sorted(maps.Keys(blocks)) {
		parts = append(parts, blocks[name])
	}
	return []byte(strings.Join(parts, "\n\n") + "\n")
}

func (blocks messageBlocks) message(goType reflect.Type) string {
	path := strings.Split(goType.PkgPath(), "/")
	name := strings.Join(path[len(path)-2:], ".") + "." + goType.Name()
	if block, ok := blocks[name]; ok {
		if block == "" {
			log.Fatalf("%s contains itself, and the codec relies on the table to bound its depth", name)
		}
		return name
	}
	blocks[name] = ""
	fields := map[int]string{}
	for index := range goType.NumField() {
		field := goType.Field(index)
		if field.Type == reflect.TypeFor[metav1.TypeMeta]() {
			continue // It travels in the envelope.
		}
		tag := strings.Split(field.Tag.Get("protobuf"), ",")
		if len(tag) < 2 || goType.NumField() > maxFields {
			log.Fatalf("%s.%s has no field number, or too many neighbours", name, field.Name)
		}
		fields[must(strconv.Atoi(tag[1]))] = blocks.field(goType, field)
	}
	block := name
	if _, ok := goType.FieldByName("TypeMeta"); ok {
		block += " typed"
	}
	if markersOn(goType, "").first("structType") == "atomic" {
		block += " atomic"
	}
	for _, number := range slices.Sorted(maps.Keys(fields)) {
		block += fmt.Sprintf("\n%d %s", number, fields[number])
	}
	blocks[name] = block
	return name
}

func (blocks messageBlocks) field(owner reflect.Type, field reflect.StructField) string {
	tag := strings.Split(field.Tag.Get("json"), ",")
	name, shape := tag[0], blocks.shape(field.Type)
	if name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct {
		return "- " + shape
	}
	if name == "" || name == "-" || slices.Contains(tag[1:], "string") {
		log.Fatalf("%v.%s has a JSON tag that the codec does not know", owner, field.Name)
	}
	words := []string{name, shape}
	if slices.Contains(tag[1:], "omitzero") && shape != "time" {
		log.Fatalf("%v.%s: the codec knows omitzero only on a time", owner, field.Name)
	}
	// omitempty does nothing to a struct.
	if slices.Contains(tag[1:], "omitzero") || slices.Contains(tag[1:], "omitempty") && field.Type.Kind() != reflect.Struct {
		words = append(words, "omit")
	}
	return strings.Join(slices.Concat(words, ownership(owner, field), patchRules(field)), " ")
}

// patchRules is what a strategic merge patch needs to know of a field. A list's type does not tell it.
func patchRules(field reflect.StructField) (words []string) {
	if strategy := field.Tag.Get("patchStrategy"); strategy != "" {
		words = append(words, "patch="+strategy)
	}
	if key := field.Tag.Get("patchMergeKey"); key != "" {
		words = append(words, "patchKey="+key)
	}
	return words
}

// ownership is what server-side apply needs to know of a field.
func ownership(owner reflect.Type, field reflect.StructField) (words []string) {
	found := markers{}
	maps.Copy(found, markersOn(field.Type, ""))
	delete(found, "structType") // The message says it.
	maps.Copy(found, markersOn(owner, field.Name))
	listType, keys := found.first("listType"), found["listMapKey"]
	if listType == "" && strings.Contains(field.Tag.Get("patchStrategy"), "merge") {
		listType = "set"
		if key := field.Tag.Get("patchMergeKey"); key != "" {
			listType, keys = "map", []string{key}
		}
	}
	if field.Type.Kind() == reflect.Slice && listType == "set" {
		words = append(words, "set")
	} else if field.Type.Kind() == reflect.Slice && listType == "map" {
		words = append(words, "keys="+strings.Join(keys, ","))
	}
	if relation := cmp.Or(found.first("mapType"), found.first("structType")); relation != "" {
		words = append(words, relation)
	}
	// A default that is a reference to a constant is left to src/registry/kinds.
	if value := found.first("default"); json.Valid([]byte(value)) && !strings.Contains(value, " ") {
		words = append(words, "default="+value)
	}
	return words
}

func (blocks messageBlocks) shape(goType reflect.Type) string {
	switch {
	case specialTypes[goType] != "":
		return specialTypes[goType]
	case goType.Kind() == reflect.Pointer:
		return "*" + blocks.element(goType.Elem())
	case goType.Kind() == reflect.Slice && !isStringsWrapper(goType):
		return "[]" + blocks.element(goType.Elem())
	case goType.Kind() == reflect.Map && goType.Key().Kind() == reflect.String:
		return "{}" + blocks.element(goType.Elem())
	}
	return blocks.element(goType)
}

func (blocks messageBlocks) element(goType reflect.Type) string {
	if name := specialTypes[goType]; name != "" {
		return name
	}
	if !reflect.PointerTo(goType).Implements(reflect.TypeFor[json.Marshaler]()) {
		switch goType.Kind() {
		case reflect.String, reflect.Bool, reflect.Int32, reflect.Int64:
			return goType.Kind().String()
		case reflect.Struct:
			return blocks.message(goType)
		}
		if isStringsWrapper(goType) {
			return "strings"
		}
	}
	log.Fatalf("the codec does not know the type %v", goType)
	return ""
}

// isStringsWrapper tells a slice of strings that is a message of its own, as a map's value must be.
func isStringsWrapper(goType reflect.Type) bool {
	_, marshals := goType.MethodByName("Marshal")
	return marshals && goType.Kind() == reflect.Slice && goType.Elem().Kind() == reflect.String
}
