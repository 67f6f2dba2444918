package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
)

// markers are the "+name=value" lines of a comment, which reflection cannot see.
type markers map[string][]string

func (m markers) first(name string) string {
	if values := m[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

var markersByPackage = map[string]map[string]markers{}

// markersOn gives the markers of a type's field, or of the type itself if the field is "".
func markersOn(owner reflect.Type, field string) markers {
	path := owner.PkgPath()
	if path == "" {
		return nil
	}
	if markersByPackage[path] == nil {
		markersByPackage[path] = readMarkers(path)
	}
	return markersByPackage[path][owner.Name()+"."+field]
}

var moduleDirectories = map[string]string{}

func sourceDirectory(packagePath string) string {
	parts := strings.SplitN(packagePath, "/", 3)
	module := parts[0] + "/" + parts[1]
	if moduleDirectories[module] == "" {
		listed := must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output())
		moduleDirectories[module] = strings.TrimSpace(string(listed))
	}
	return filepath.Join(moduleDirectories[module], parts[2])
}

func readMarkers(packagePath string) map[string]markers {
	found := map[string]markers{}
	for _, path := range must(filepath.Glob(filepath.Join(sourceDirectory(packagePath), "*.go"))) {
		if strings.Contains(filepath.Base(path), "generated") || strings.HasSuffix(path, "_test.go") {
			continue
		}
		file := must(parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments))
		for _, declaration := range file.Decls {
			if group, ok := declaration.(*ast.GenDecl); ok && group.Tok == token.TYPE {
				for _, spec := range group.Specs {
					collectMarkers(found, spec.(*ast.TypeSpec), group.Doc)
				}
			}
		}
	}
	return found
}

func collectMarkers(found map[string]markers, spec *ast.TypeSpec, comment *ast.CommentGroup) {
	found[spec.Name.Name+"."] = parseMarkers(comment)
	if structure, ok := spec.Type.(*ast.StructType); ok {
		for _, field := range structure.Fields.List {
			for _, name := range field.Names {
				found[spec.Name.Name+"."+name.Name] = parseMarkers(field.Doc)
			}
		}
	}
}

func parseMarkers(comment *ast.CommentGroup) markers {
	found := markers{}
	for line := range strings.Lines(comment.Text()) {
		if marker, ok := strings.CutPrefix(strings.TrimSpace(line), "+"); ok {
			name, value, _ := strings.Cut(marker, "=")
			found[name] = append(found[name], value)
		}
	}
	return found
}
