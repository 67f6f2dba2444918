//! The table of modules in `docs/internals/architecture.md`, and its rules for imports, held against the source.

mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::programs::project;
use source::Source;

/// Each module, and those that its row names.
fn table() -> BTreeMap<String, Vec<String>> {
    let page = fs::read_to_string(project("docs/internals/architecture.md")).unwrap();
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

#[test]
fn no_files_import_each_other_in_a_circle() {
    let source = Source::read(&project("src"));
    assert!(source.imports()[Path::new("cli/output.rs")].contains(Path::new("cli/error.rs")), "imports are not seen");
    let circles = source.circles();
    assert!(circles.is_empty(), "the files of each list import each other: {circles:#?}");
}

#[test]
fn the_methods_of_a_type_are_in_its_own_folder() {
    assert_eq!(Source::read(&project("src")).misplaced_methods(), Vec::<String>::new());
}

/// Stricter than its row, which would also allow what `backend/` may use.
#[test]
fn keyspace_names_only_backend_budget_and_offload() {
    let source = Source::read(&project("src"));
    let ours: Vec<_> = source.imports().into_iter().filter(|(file, _)| file.starts_with("keyspace")).collect();
    assert!(!ours.is_empty(), "there is no keyspace/");
    for (file, imported) in ours {
        let named = imports(&project("src").join(file));
        for used in imported.into_iter().chain(named.iter().map(Path::new)) {
            assert!(
                ["keyspace", "backend", "budget", "offload", "offload.rs"].iter().any(|it| used.starts_with(it)),
                "{file:?} uses {used:?}"
            );
        }
    }
}

/// A crate in which `shop/mod.rs` re-exports `Order` and `Item`, and `Order` has an `Item`. `additions` are appended to its files.
fn fixture(additions: &[(&str, &str)]) -> Source {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("shop")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod report; mod shop;"),
        ("report.rs", "use crate::shop::{self, Order};"),
        ("shop/mod.rs", "mod item; mod order; pub use item::Item; pub use order::{Order, total};"),
        ("shop/order.rs", "use super::Item; pub struct Order(Item); pub fn total() {}"),
        ("shop/item.rs", "pub struct Item;"),
    ] {
        let added = additions.iter().filter(|(name, _)| *name == file).map(|(_, text)| *text);
        fs::write(directory.path().join(file), [text].into_iter().chain(added).collect::<Vec<_>>().join("\n")).unwrap();
    }
    Source::read(directory.path())
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let circle = BTreeSet::from([vec![Path::new("shop/item.rs"), Path::new("shop/order.rs")]]);
    for import in [
        "use super::order::Order;",
        "use super::Order;",
        "use crate::{shop::{Order as Whole}};",
        "use super::order; fn f() { order::total() }",
        "use super::*; fn f(_: &'static Order) {}",
        "pub use super::Order; fn f(_: Order) {}",
        "fn f() { assert!(crate::shop::total()) }",
        "#[cfg(test)] mod tests { fn f() {} } const QUOTE: char = '\"'; type Whole = super::Order; const A: &str = \"\";",
    ] {
        assert_eq!(fixture(&[("shop/item.rs", import)]).circles(), circle, "{import}");
    }

    let parent = ("shop/mod.rs", "pub struct Price; fn f() { total() }");
    let circle = ["shop/item.rs", "shop/mod.rs", "shop/order.rs"].map(Path::new).to_vec();
    assert_eq!(fixture(&[parent, ("shop/item.rs", "use super::Price;")]).circles(), BTreeSet::from([circle]));
}

#[test]
fn reexports_comments_strings_and_unit_tests_make_no_circle() {
    for text in [
        "pub use super::Order;",
        "// use super::Order;",
        r##"const A: &str = "super::Order"; const B: &str = r#"" super::Order"#;"##,
        "#[cfg(test)] mod tests { use crate::shop::Order; }",
    ] {
        assert!(fixture(&[("shop/item.rs", text)]).circles().is_empty(), "{text}");
    }
}

#[test]
fn methods_outside_the_folder_of_their_type_are_found() {
    let source = fixture(&[
        ("shop/order.rs", "impl Item {}"),
        ("report.rs", "impl Clone for Order {} impl Order {} impl<T: Fn() -> u8> shop::Item<T> {}"),
    ]);
    assert_eq!(source.misplaced_methods(), ["Order in report.rs", "shop::Item in report.rs"]);
}
