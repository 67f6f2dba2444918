// Command builtin-gen writes the tables of built-in kinds. scripts/generate-builtin runs it; building stowage does not.
//
// A program can have only one release of k8s.io/api. So `describe` prints what reflection shows of one, and `write`
// merges the descriptions of several, oldest first.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

func main() {
	switch {
	case len(os.Args) == 2 && os.Args[1] == "describe":
		check(json.NewEncoder(os.Stdout).Encode(describe()))
	case len(os.Args) > 3 && os.Args[1] == "write":
		releases := make([]release, len(os.Args[3:]))
		for index, path := range os.Args[3:] {
			check(json.Unmarshal(must(os.ReadFile(path)), &releases[index]))
		}
		write(os.Args[2], releases)
	default:
		log.Fatal("usage: builtin-gen describe | builtin-gen write REPOSITORY DESCRIPTION...")
	}
}

func write(repository string, releases []release) {
	all, oldest, newest := merge(releases), releases[0], releases[len(releases)-1]
	for path, content := range map[string]string{
		"src/catalog/builtin/messages/table.txt": all.messageTable(),
		"src/catalog/builtin/resources_table.rs": resourceTable(all, releases),
		"tests/data/builtin-objects.txt":         oldest.samples("zero", "hollow", "full"),
		"tests/data/builtin-objects-newest.txt":  newest.samples("full"),
		"tests/data/quantities.txt":              oldest.Quantities,
	} {
		check(os.WriteFile(filepath.Join(repository, path), []byte(content), 0o644))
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
