package main

import (
	"cmp"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The format is described, and read, in src/catalog/builtin/messages/table.rs.
const messageTableHead = "format 1\nGenerated from k8s.io/api by scripts/generate-builtin. Do not edit."

// The reader keeps one bit for each field of a message.
const maxFields = 128

// release describes one release of k8s.io/api, or several as one.
type release struct {
	Kinds      []kind
	Messages   messages
	Quantities string
}

type kind struct {
	schema.GroupVersionKind
	Message    string
	IsResource bool
	// Samples has a line for each variant.
	Samples map[string]string
}

// messages holds each by its name. One is nil while it is being described.
type messages map[string]*message

type message struct {
	Flags  []string
	Fields map[int]field
}

type field struct {
	// Name is "-" if the members are inlined.
	Name, Shape string
	Markers     []string
}

// element is the name of a message or of a plain type.
func (f field) element() string {
	return strings.TrimLeft(f.Shape, "*[]{}")
}

func compareKinds(a, b schema.GroupVersionKind) int {
	return cmp.Or(cmp.Compare(a.GroupVersion().String(), b.GroupVersion().String()), cmp.Compare(a.Kind, b.Kind))
}

func describe() release {
	described := release{Messages: messages{}, Quantities: quantitySamples()}
	for _, name := range objectKinds() {
		message := described.Messages.describe(scheme.AllKnownTypes()[name])
		described.Kinds = append(described.Kinds, kind{name, message, isResource(name), objectSamples(name)})
	}
	return described
}

func (r release) has(name schema.GroupVersionKind) bool {
	return slices.ContainsFunc(r.Kinds, func(it kind) bool { return it.GroupVersionKind == name })
}

// merge gives every kind and every field that any release has. A field stays as the oldest one has it.
func merge(releases []release) release {
	all := release{Messages: messages{}}
	for _, next := range releases {
		for _, kind := range next.Kinds {
			if !all.has(kind.GroupVersionKind) {
				all.Kinds = append(all.Kinds, kind)
			}
		}
		for name, message := range next.Messages {
			if known := all.Messages[name]; known != nil {
				known.extend(name, message)
			} else {
				all.Messages[name] = message
			}
		}
	}
	slices.SortFunc(all.Kinds, func(a, b kind) int { return compareKinds(a.GroupVersionKind, b.GroupVersionKind) })
	return all
}

func (m *message) extend(name string, later *message) {
	for number, field := range later.Fields {
		known, isKnown := m.Fields[number]
		switch {
		case !isKnown && field.Name == "-", isKnown && known.Name != field.Name:
			log.Fatalf("field %d of %s has changed in a way that the codec does not know", number, name)
		case !isKnown:
			field.Markers = append(field.Markers, "added")
			m.Fields[number] = field
		case known.element() != field.element():
			// Kubernetes replaces a type only by one that reads the same bytes.
			known.Shape = strings.TrimSuffix(known.Shape, known.element()) + field.element()
			m.Fields[number] = known
		}
	}
	names := map[string]bool{}
	for _, field := range m.Fields {
		if names[field.Name] && field.Name != "-" || len(m.Fields) > maxFields {
			log.Fatalf("%s has %s under two numbers, or has too many fields", name, field.Name)
		}
		names[field.Name] = true
	}
}

// members gives the fields by their names in JSON.
func (all messages) members(name string) map[string]field {
	members := map[string]field{}
	for _, field := range all[name].Fields {
		if field.Name == "-" {
			maps.Copy(members, all.members(field.element()))
		} else {
			members[field.Name] = field
		}
	}
	return members
}

func (r release) messageTable() string {
	var kinds []string
	for _, kind := range r.Kinds {
		kinds = append(kinds, fmt.Sprint(kind.GroupVersion(), " ", kind.Kind, " ", kind.Message))
	}
	parts := []string{messageTableHead, strings.Join(kinds, "\n")}
	for _, name := range slices.Sorted(maps.Keys(r.Messages)) {
		message := r.Messages[name]
		block := strings.Join(append([]string{name}, message.Flags...), " ")
		for _, number := range slices.Sorted(maps.Keys(message.Fields)) {
			field := message.Fields[number]
			block += fmt.Sprint("\n", number, " ", strings.Join(append([]string{field.Name, field.Shape}, field.Markers...), " "))
		}
		parts = append(parts, block)
	}
	return strings.Join(parts, "\n\n") + "\n"
}

func (r release) samples(variants ...string) (lines string) {
	for _, kind := range r.Kinds {
		for _, variant := range variants {
			lines += kind.Samples[variant]
		}
	}
	return lines
}
