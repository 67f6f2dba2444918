package main

import (
	"cmp"
	"encoding/json"
	"log"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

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

// maxNesting is how deep Kubernetes lets a type contain itself. The codec relies on the table to bound its depth, so
// each level is a message of its own, and the last lacks the field.
const maxNesting = 5

func containsItself(owner reflect.Type, field reflect.StructField) bool {
	return field.Type.Kind() == reflect.Slice && field.Type.Elem() == owner
}

// describe adds the message of a type, and those that it holds, and gives its name.
func (blocks messages) describe(goType reflect.Type) string {
	path := strings.Split(goType.PkgPath(), "/")
	name, level := strings.Join(path[len(path)-2:], ".")+"."+goType.Name(), 1
	for block, ok := blocks[name]; ok; block, ok = blocks[name] {
		if block != nil {
			return name
		}
		if name, level = name+"Nested", level+1; level > maxNesting {
			log.Fatalf("%v contains itself in a way that the codec does not know", goType)
		}
	}
	blocks[name] = nil
	block := message{Fields: map[int]field{}}
	for index := range goType.NumField() {
		field := goType.Field(index)
		if field.Type == reflect.TypeFor[metav1.TypeMeta]() {
			continue // It travels in the envelope.
		}
		if level == maxNesting && containsItself(goType, field) {
			continue
		}
		tag := strings.Split(field.Tag.Get("protobuf"), ",")
		if len(tag) < 2 {
			log.Fatalf("%s.%s has no field number", name, field.Name)
		}
		block.Fields[must(strconv.Atoi(tag[1]))] = blocks.field(goType, field)
	}
	if _, ok := goType.FieldByName("TypeMeta"); ok {
		block.Flags = append(block.Flags, "typed")
	}
	if markersOn(goType, "").first("structType") == "atomic" {
		block.Flags = append(block.Flags, "atomic")
	}
	blocks[name] = &block
	return name
}

func (blocks messages) field(owner reflect.Type, member reflect.StructField) field {
	tag := strings.Split(member.Tag.Get("json"), ",")
	name, shape := tag[0], blocks.shape(member.Type)
	if name == "" && member.Anonymous && member.Type.Kind() == reflect.Struct {
		return field{"-", shape, nil}
	}
	if name == "" || name == "-" || slices.Contains(tag[1:], "string") {
		log.Fatalf("%v.%s has a JSON tag that the codec does not know", owner, member.Name)
	}
	var words []string
	if slices.Contains(tag[1:], "omitzero") && shape != "time" {
		log.Fatalf("%v.%s: the codec knows omitzero only on a time", owner, member.Name)
	}
	// omitempty does nothing to a struct.
	if slices.Contains(tag[1:], "omitzero") || slices.Contains(tag[1:], "omitempty") && member.Type.Kind() != reflect.Struct {
		words = append(words, "omit")
	}
	return field{name, shape, slices.Concat(words, ownership(owner, member), patchRules(member))}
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

func (blocks messages) shape(goType reflect.Type) string {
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

func (blocks messages) element(goType reflect.Type) string {
	if name := specialTypes[goType]; name != "" {
		return name
	}
	if !reflect.PointerTo(goType).Implements(reflect.TypeFor[json.Marshaler]()) {
		switch goType.Kind() {
		case reflect.String, reflect.Bool, reflect.Int32, reflect.Int64:
			return goType.Kind().String()
		case reflect.Struct:
			return blocks.describe(goType)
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
