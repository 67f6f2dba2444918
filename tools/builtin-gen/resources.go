package main

import (
	"bytes"
	"cmp"
	"fmt"
	"log"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

func init() {
	outputs["src/catalog/builtin/resources_table.rs"] = resourceTable
}

// servedMinor is the release of Kubernetes 1 that the table describes.
const servedMinor = 34

// resourceRow is one kind of one group, in all of its served versions.
type resourceRow struct {
	schema.GroupKind
	// A nil type is one that k8s.io/api does not have.
	types map[string]reflect.Type
}

func resourceTable() []byte {
	var out bytes.Buffer
	out.WriteString("// Written by tools/builtin-gen. Do not edit.\n&[\n")
	rows := servedRows()
	for _, row := range rows {
		row.write(&out)
	}
	if len(rows) != len(resourceFacts) {
		log.Fatalf("%d kinds are served, but there are facts of %d", len(rows), len(resourceFacts))
	}
	out.WriteString("]\n")
	return out.Bytes()
}

func servedRows() []resourceRow {
	served := runtime.NewScheme()
	check(servedVersions.AddToScheme(served))
	types := map[schema.GroupKind]map[string]reflect.Type{
		{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}: {"v1": nil},
		{Group: "apiregistration.k8s.io", Kind: "APIService"}:             {"v1": nil},
	}
	for kind, goType := range served.AllKnownTypes() {
		// ComponentStatuses are worked out for each request.
		isStored := served.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) && kind.Kind != "ComponentStatus"
		if _, isObject := goType.FieldByName("ObjectMeta"); isObject && isStored && !isNoLongerServed(goType) {
			if types[kind.GroupKind()] == nil {
				types[kind.GroupKind()] = map[string]reflect.Type{}
			}
			types[kind.GroupKind()][kind.Version] = goType
		}
	}
	var rows []resourceRow
	for kind, versions := range types {
		rows = append(rows, resourceRow{kind, versions})
	}
	slices.SortFunc(rows, func(a, b resourceRow) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind))
	})
	return rows
}

func isNoLongerServed(goType reflect.Type) bool {
	dated, ok := reflect.New(goType).Interface().(interface{ APILifecycleRemoved() (int, int) })
	if !ok {
		return false
	}
	_, minor := dated.APILifecycleRemoved()
	return minor <= servedMinor
}

func (row resourceRow) write(out *bytes.Buffer) {
	facts, ok := resourceFacts[row.GroupKind.String()]
	if !ok {
		log.Fatalf("resourceFacts lacks %s", row.GroupKind)
	}
	names := slices.SortedFunc(maps.Keys(row.types), func(a, b string) int {
		return version.CompareKubeAwareVersionStrings(b, a)
	})
	stored := cmp.Or(facts.stored, names[0])
	goType := row.types[stored]
	var versions, unconvertible []string
	for _, name := range names {
		if goType == nil || haveSameJSON(goType, row.types[name]) {
			versions = append(versions, name)
		} else {
			unconvertible = append(unconvertible, name)
		}
	}
	hasStatus := true
	if goType != nil {
		_, hasStatus = goType.FieldByName("Status")
	}
	plural := pluralOf(row.Kind)
	fmt.Fprintf(out, "    Row { group: %q, plural: %q, kind: %q, short_names: %s, categories: %s, scope: %s,\n",
		row.Group, plural, row.Kind, rustTexts(strings.Fields(facts.short)), rustTexts(strings.Fields(facts.category)),
		map[bool]string{true: "Scope::Cluster", false: "Scope::Namespaced"}[facts.cluster])
	fmt.Fprintf(out, "        key_prefix: %q, versions: %s, storage_version: %q, has_status: %t, scale: %s,\n",
		cmp.Or(facts.prefix, plural), rustTexts(versions), stored, hasStatus, scaleOf(facts, goType))
	plain, derived := selectorsOf(facts, goType)
	fmt.Fprintf(out, "        selectable_fields: %s,\n", rustTexts(plain))
	fmt.Fprintf(out, "        traits: BuiltIn { has_protobuf: %t, has_generation: %t, creates_status: %t,\n",
		goType != nil, facts.generation, facts.createsStatus)
	fmt.Fprintf(out, "            allows_unconditional_update: %t, allows_create_on_update: %t,\n",
		!facts.conditional, facts.createsOnUpdate)
	fmt.Fprintf(out, "            unconvertible: %s, derived_fields: &[%s] } },\n",
		rustTexts(unconvertible), strings.Join(derived, ", "))
}

func pluralOf(kind string) string {
	switch name := strings.ToLower(kind); {
	case name == "endpoints":
		return name
	case strings.HasSuffix(name, "s"):
		return name + "es"
	case strings.HasSuffix(name, "y"):
		return strings.TrimSuffix(name, "y") + "ies"
	default:
		return name + "s"
	}
}

// haveSameJSON says whether a change of apiVersion is all that it takes to convert one type to the other.
func haveSameJSON(a, b reflect.Type) bool {
	if a == b || a.Kind() != b.Kind() {
		return a == b
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return haveSameJSON(a.Elem(), b.Elem())
	case reflect.Struct:
		return maps.EqualFunc(membersByTag(a), membersByTag(b), haveSameJSON)
	default:
		return true
	}
}

func membersByTag(goType reflect.Type) map[string]reflect.Type {
	members := map[string]reflect.Type{}
	for i := range goType.NumField() {
		if field := goType.Field(i); strings.HasPrefix(field.Tag.Get("json"), ",") {
			maps.Copy(members, membersByTag(field.Type))
		} else {
			members[field.Tag.Get("json")] = field.Type
		}
	}
	return members
}

func typeAtPath(goType reflect.Type, path string) reflect.Type {
	if path == "" {
		return goType
	}
	first, rest, _ := strings.Cut(path, ".")
	for tag, member := range membersByTag(goType) {
		if name, _, _ := strings.Cut(tag, ","); name == first {
			return typeAtPath(member, rest)
		}
	}
	log.Fatalf("%s has no member %s", goType, first)
	return nil
}

func scaleOf(facts kindFacts, goType reflect.Type) string {
	switch {
	case !facts.scale:
		return "None"
	case typeAtPath(goType, "spec.selector").Kind() == reflect.Map:
		return "Some(SelectorForm::Map)"
	default:
		return "Some(SelectorForm::Structured)"
	}
}

// selectorsOf tells the selectors that are a text at the path of their name from those that need more.
func selectorsOf(facts kindFacts, goType reflect.Type) (plain, derived []string) {
	for _, selector := range strings.Fields(facts.selectors) {
		name, sources, isAlias := strings.Cut(selector, "=")
		if !isAlias {
			sources = name
		}
		paths := strings.FieldsFunc(sources, func(c rune) bool { return c == '|' })
		absent := ""
		for _, path := range paths {
			absent = map[reflect.Kind]string{reflect.Bool: "false", reflect.Int32: "0"}[typeAtPath(goType, path).Kind()]
		}
		if isAlias || absent != "" {
			derived = append(derived, fmt.Sprintf("Derived { name: %q, paths: %s, absent: %q }", name, rustTexts(paths), absent))
		} else {
			plain = append(plain, name)
		}
	}
	return plain, derived
}

func rustTexts(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = fmt.Sprintf("%q", text)
	}
	return "&[" + strings.Join(quoted, ", ") + "]"
}
