// Command builtin-gen writes the tables of built-in kinds, by reflection over k8s.io/api.
// scripts/generate-builtin runs it; building stowage does not.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
)

// outputs holds what makes each generated file, by its path in the repository. Each source file adds its own in init.
var outputs = map[string]func() []byte{}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: builtin-gen REPOSITORY")
	}
	for path, generate := range outputs {
		check(os.WriteFile(filepath.Join(os.Args[1], path), generate(), 0o644))
		fmt.Println("wrote", path)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
