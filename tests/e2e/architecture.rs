//! The table of modules in `docs/architecture.md`, held against the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::programs::project;

/// Each module, and those that its row names.
fn table() -> BTreeMap<String, Vec<String>> {
    let page = fs::read_to_string(project("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| `src/`")).skip(2);
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let module = cells[1].split('`').nth(1).unwrap().trim_end_matches('/').trim_end_matches(".rs");
        (module.to_owned(), cells[3].split(", ").map(str::to_owned).collect())
    };
    rows.take_while(|line| line.starts_with('|')).map(row).collect()
}

fn may_use(table: &BTreeMap<String, Vec<String>>, module: &str, other: &str) -> bool {
    let named = table.get(module).into_iter().flatten();
    module == other || named.into_iter().any(|named| named == "everything" || may_use(table, named, other))
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Unit tests may build their fixtures with any module.
fn imports(file: &Path) -> BTreeSet<String> {
    let as_test = format!("#[cfg(test)]\nmod {};", file.file_stem().unwrap().display());
    if fs::read_to_string(file.with_file_name("mod.rs")).is_ok_and(|parent| parent.contains(&as_test)) {
        return BTreeSet::new();
    }
    let text = fs::read_to_string(file).unwrap();
    let source = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let module = |path: &str| path.chars().take_while(|it| it.is_ascii_lowercase() || *it == '_').collect();
    source.split("crate::").skip(1).map(module).collect()
}

#[test]
fn each_module_has_a_row_and_uses_only_what_that_allows() {
    let (table, mut modules) = (table(), BTreeSet::new());
    for entry in fs::read_dir(project("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if module == "lib" || module == "main" {
            continue;
        }
        for file in files(path) {
            for used in imports(&file) {
                assert!(may_use(&table, &module, &used), "{} uses {used}", file.display());
            }
        }
        modules.insert(module);
    }
    assert_eq!(modules, table.into_keys().collect());
}
