package main

import (
	"cmp"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// resourceRow is one kind of one group, in all of its served versions.
type resourceRow struct {
	schema.GroupKind
	// The message of each version, or "" if k8s.io/api does not have it.
	versions map[string]string
	messages messages
	// Those that have the kind.
	releases []release
}

func resourceTable(all release, releases []release) string {
	kinds := map[schema.GroupKind]map[string]string{
		{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}: {"v1": ""},
		{Group: "apiregistration.k8s.io", Kind: "APIService"}:             {"v1": ""},
	}
	for _, kind := range all.Kinds {
		if kind.IsResource {
			if kinds[kind.GroupKind()] == nil {
				kinds[kind.GroupKind()] = map[string]string{}
			}
			kinds[kind.GroupKind()][kind.Version] = kind.Message
		}
	}
	if len(kinds) != len(resourceFacts) {
		log.Fatalf("%d kinds are served, but there are facts of %d", len(kinds), len(resourceFacts))
	}
	out := "// Written by tools/builtin-gen. Do not edit.\n&[\n"
	for _, name := range slices.SortedFunc(maps.Keys(kinds), func(a, b schema.GroupKind) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind))
	}) {
		lacksIt := func(r release) bool {
			return !slices.ContainsFunc(r.Kinds, func(it kind) bool { return it.GroupKind() == name })
		}
		out += resourceRow{name, kinds[name], all.Messages, slices.DeleteFunc(slices.Clone(releases), lacksIt)}.text()
	}
	return out + "]\n"
}

// isEverywhere says whether each release that has the kind has this version of it.
func (row resourceRow) isEverywhere(name string) bool {
	return !slices.ContainsFunc(row.releases, func(r release) bool { return !r.has(row.WithVersion(name)) })
}

func (row resourceRow) text() string {
	facts, ok := resourceFacts[row.GroupKind.String()]
	names := slices.SortedFunc(maps.Keys(row.versions), func(a, b string) int {
		return version.CompareKubeAwareVersionStrings(b, a)
	})
	stored := facts.stored
	if at := slices.IndexFunc(names, row.isEverywhere); stored == "" && at >= 0 {
		stored = names[at]
	}
	if !ok || stored == "" {
		log.Fatalf("resourceFacts lacks %s, or its storage version", row.GroupKind)
	}
	message := row.versions[stored]
	var versions, unconvertible, storedApart []string
	for _, name := range names {
		lacksStored := func(r release) bool { return r.has(row.WithVersion(name)) && !r.has(row.WithVersion(stored)) }
		switch {
		case slices.ContainsFunc(row.releases, lacksStored):
			versions, storedApart = append(versions, name), append(storedApart, name)
		case name == facts.reshaped || row.messages.fits(row.versions[name], message):
			versions = append(versions, name)
		default:
			unconvertible = append(unconvertible, name)
		}
	}
	hasStatus := message == "" || row.messages.members(message)["status"].Name != ""
	out, plural := &strings.Builder{}, pluralOf(row.Kind)
	fmt.Fprintf(out, "    Row { group: %q, plural: %q, kind: %q, short_names: %s, categories: %s, scope: %s,\n",
		row.Group, plural, row.Kind, rustTexts(strings.Fields(facts.short)), rustTexts(strings.Fields(facts.category)),
		map[bool]string{true: "Scope::Cluster", false: "Scope::Namespaced"}[facts.cluster])
	fmt.Fprintf(out, "        key_prefix: %q, versions: %s, storage_version: %q, has_status: %t, scale: %s,\n",
		cmp.Or(facts.prefix, plural), rustTexts(versions), stored, hasStatus, row.messages.scaleOf(facts, message))
	plain, derived := row.messages.selectorsOf(facts, message)
	fmt.Fprintf(out, "        selectable_fields: %s,\n", rustTexts(plain))
	fmt.Fprintf(out, "        traits: BuiltIn { has_protobuf: %t, has_generation: %t, creates_status: %t,\n",
		message != "", facts.generation, facts.createsStatus)
	fmt.Fprintf(out, "            allows_unconditional_update: %t, allows_create_on_update: %t,\n",
		!facts.conditional, facts.createsOnUpdate)
	fmt.Fprintf(out, "            unconvertible: %s, stored_apart: %s, derived_fields: &[%s] } },\n",
		rustTexts(unconvertible), rustTexts(storedApart), strings.Join(derived, ", "))
	return out.String()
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

// fits says whether a change of apiVersion is all that it takes to convert the first type to the second.
func (all messages) fits(from, to string) bool {
	if from == to || all[from] == nil || all[to] == nil {
		return from == to
	}
	places := all.members(to)
	for name, member := range all.members(from) {
		if !all.fits(member.element(), places[name].element()) {
			return false
		}
	}
	return true
}

func (all messages) fieldAt(message, path string) field {
	first, rest, isDeeper := strings.Cut(path, ".")
	member, ok := all.members(message)[first]
	if !ok {
		log.Fatalf("%s has no member %s", message, first)
	}
	if isDeeper {
		return all.fieldAt(member.element(), rest)
	}
	return member
}

func (all messages) scaleOf(facts kindFacts, message string) string {
	switch {
	case !facts.scale:
		return "None"
	case strings.HasPrefix(all.fieldAt(message, "spec.selector").Shape, "{}"):
		return "Some(SelectorForm::Map)"
	default:
		return "Some(SelectorForm::Structured)"
	}
}

// selectorsOf tells the selectors that are a text at the path of their name from those that need more.
func (all messages) selectorsOf(facts kindFacts, message string) (plain, derived []string) {
	for _, selector := range strings.Fields(facts.selectors) {
		name, sources, isAlias := strings.Cut(selector, "=")
		if !isAlias {
			sources = name
		}
		paths := strings.FieldsFunc(sources, func(c rune) bool { return c == '|' })
		absent := ""
		for _, path := range paths {
			absent = map[string]string{"bool": "false", "int32": "0"}[all.fieldAt(message, path).Shape]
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
