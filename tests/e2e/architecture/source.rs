//! Which file of a crate imports which, read from the tokens of its source.
//!
//! An import is a `use` or a path that leads, through any re-exports, to an item that another file defines.
//! A `mod` line is none, and neither is a `pub use` of a name that the file does not use. Unit tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// Comments, strings, characters and lifetimes, which are skipped, and then a token.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let skipped =
        r####"//[^\n]*|/\*.*?\*/|\bb?r(?:".*?"|#".*?"#|##".*?"##)|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'|'\w+"####;
    Regex::new(&format!(r"(?s){skipped}|(\w+|::|->|\.\.|\S)")).unwrap()
});
const DEFINING_KEYWORDS: [&str; 7] = ["fn", "struct", "enum", "trait", "type", "const", "static"];
const CFG_TEST: [&str; 7] = ["#", "[", "cfg", "(", "test", ")", "]"];
/// Ends a search that goes round, as through two modules that glob each other.
const MAX_REEXPORTS: usize = 12;

/// The segments of a path, such as `super`, `store` and `Store`.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// From the crate's source directory.
    file: PathBuf,
    defined: BTreeSet<String>,
    /// What each `use` brings into scope. The name of a glob is `*`.
    bindings: Vec<(String, Segments)>,
    mentioned: BTreeSet<Segments>,
    /// The type of each inherent `impl`.
    implemented: Vec<Segments>,
}

enum Resolved {
    Module(Segments),
    /// With the module that defines it.
    Item(Segments),
}

pub struct Source(BTreeMap<Segments, Module>);

impl Source {
    /// `directory` holds `lib.rs`.
    pub fn read(directory: &Path) -> Self {
        let (mut modules, mut pending) = (BTreeMap::new(), vec![(Segments::new(), PathBuf::from("lib.rs"))]);
        while let Some((name, file)) = pending.pop() {
            let (module, children) = parse(&fs::read_to_string(directory.join(&file)).unwrap());
            for child in children {
                let child = [&name[..], &[child]].concat();
                let base: PathBuf = child.iter().collect();
                let flat = base.with_extension("rs");
                pending.push((child, if directory.join(&flat).exists() { flat } else { base.join("mod.rs") }));
            }
            modules.insert(name, Module { file, ..module });
        }
        Self(modules)
    }

    /// Each file, and those that it imports.
    pub fn imports(&self) -> BTreeMap<&Path, BTreeSet<&Path>> {
        let imports = self.0.iter().map(|(name, module)| {
            let files = module.mentioned.iter().filter_map(|path| self.file_of(name, path));
            (&*module.file, files.filter(|file| *file != module.file).collect())
        });
        imports.collect()
    }

    /// Each set of files that all import each other, directly or not.
    pub fn circles(&self) -> BTreeSet<Vec<&Path>> {
        let imports = self.imports();
        let mut reachable = BTreeMap::new();
        for &start in imports.keys() {
            let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
            while let Some(file) = pending.pop() {
                pending.extend(imports[file].iter().copied().filter(|next| seen.insert(*next)));
            }
            reachable.insert(start, seen);
        }
        let circles = reachable.iter().map(|(file, others)| {
            others.iter().copied().filter(|other| reachable[other].contains(file)).collect::<Vec<_>>()
        });
        circles.filter(|circle| !circle.is_empty()).collect()
    }

    /// Each inherent `impl` that is neither in the folder of its type's file, nor below it.
    pub fn misplaced_methods(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (name, Module { file, implemented, .. }) in &self.0 {
            for path in implemented {
                if self.file_of(name, path).and_then(Path::parent).is_some_and(|folder| !file.starts_with(folder)) {
                    found.push(format!("{} in {}", path.join("::"), file.display()));
                }
            }
        }
        found
    }

    fn file_of(&self, from: &[String], path: &[String]) -> Option<&Path> {
        match self.resolve(from, path, 0)? {
            Resolved::Item(module) => Some(&self.0[&module].file),
            Resolved::Module(_) => None,
        }
    }

    /// `None` for what is not of this crate.
    fn resolve(&self, from: &[String], path: &[String], depth: usize) -> Option<Resolved> {
        let mut module = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                name => match self.find(&module, name, index + 1 == path.len(), depth) {
                    Some(Resolved::Module(next)) => module = next,
                    // A module may also have items that a macro or generated code defines.
                    None if index > 0 && !self.0[&module].bindings.iter().any(|(bound, _)| bound == name) => {
                        return Some(Resolved::Item(module));
                    }
                    item => return item,
                },
            }
        }
        Some(Resolved::Module(module))
    }

    /// A module and a function may share a name. The last segment of a path is then the function.
    fn find(&self, within: &[String], name: &str, is_last: bool, depth: usize) -> Option<Resolved> {
        let module = self.0.get(within).filter(|_| depth < MAX_REEXPORTS)?;
        let child = Some([within, &[name.to_owned()]].concat()).filter(|child| self.0.contains_key(child));
        if child.is_some() && !is_last {
            return child.map(Resolved::Module);
        }
        let bound_as = |wanted: &str| -> Vec<Resolved> {
            let paths = module.bindings.iter().filter(|(bound, _)| bound == wanted);
            paths.filter_map(|(_, path)| self.resolve(within, path, depth + 1)).collect()
        };
        let through_glob = |glob| match glob {
            Resolved::Module(other) => self.find(&other, name, is_last, depth + 1),
            Resolved::Item(_) => None,
        };
        (bound_as(name).pop())
            .or(child.map(Resolved::Module))
            .or_else(|| module.defined.contains(name).then(|| Resolved::Item(within.to_vec())))
            .or_else(|| bound_as("*").into_iter().find_map(through_glob))
    }
}

/// A module without its file's name, and the names of its children.
fn parse(text: &str) -> (Module, Vec<String>) {
    let tokens: Vec<&str> = TOKEN.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())).collect();
    let (mut module, mut children, mut rest) = (Module::default(), Vec::new(), &tokens[..]);
    while let [token, after @ ..] = rest {
        let before = tokens[..tokens.len() - rest.len()].last().copied().unwrap_or(";");
        if let Some(after) = rest.strip_prefix(&CFG_TEST).and_then(skip_module) {
            rest = after;
            continue;
        }
        rest = after;
        match (*token, after) {
            ("mod", [name, ";", after @ ..]) => {
                children.push((*name).to_owned());
                rest = after;
            }
            ("use", [first, ..]) if *first != "<" => {
                let known = module.bindings.len();
                rest = read_use(after, Segments::new(), &mut module.bindings);
                if !["pub", ")"].contains(&before) {
                    module.mentioned.extend(module.bindings[known..].iter().map(|(_, path)| path.clone()));
                }
            }
            ("impl", _) if ["}", ";", "]"].contains(&before) => module.implemented.extend(inherent_type(after)),
            (name, _) if DEFINING_KEYWORDS.contains(&before) && is_name(name) => {
                module.defined.insert(name.to_owned());
            }
            (name, _) if is_name(name) && ![".", "::"].contains(&before) => {
                let mut path = vec![name.to_owned()];
                while let ["::", next, after @ ..] = rest
                    && is_name(next)
                {
                    path.push((*next).to_owned());
                    rest = after;
                }
                // Any other word is a keyword, a variable or a field.
                if path.len() > 1 || name.starts_with(char::is_uppercase) || matches!(rest, ["(" | "!", ..]) {
                    module.mentioned.insert(path);
                }
            }
            _ => {}
        }
    }
    (module, children)
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

/// What follows the item, if that is a module.
fn skip_module<'a>(item: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let head = item.iter().position(|token| ["{", ";"].contains(token)).filter(|end| item[..*end].contains(&"mod"))?;
    let mut depth = 0;
    let length = item[head..].iter().position(|token| {
        depth += i32::from(*token == "{") - i32::from(*token == "}");
        depth == 0
    })?;
    Some(&item[head + length + 1..])
}

/// Reads one tree of a `use` below `path`, and returns what follows it.
fn read_use<'a>(mut rest: &'a [&'a str], mut path: Segments, bindings: &mut Vec<(String, Segments)>) -> &'a [&'a str] {
    loop {
        rest = match rest {
            ["{", after @ ..] => {
                rest = after;
                while rest[0] != "}" {
                    rest = read_use(rest, path.clone(), bindings);
                    rest = rest.strip_prefix(&[","]).unwrap_or(rest);
                }
                return &rest[1..];
            }
            ["as", name, after @ ..] | [name @ "*", after @ ..] => {
                bindings.push(((*name).to_owned(), path));
                return after;
            }
            [] | ["," | ";" | "}", ..] => {
                bindings.push((path.last().cloned().unwrap_or_default(), path));
                return rest;
            }
            ["::" | "self", after @ ..] => after,
            [segment, after @ ..] => {
                path.push((*segment).to_owned());
                after
            }
        };
    }
}

/// From the tokens after `impl`. `None` for that of a trait.
fn inherent_type(tokens: &[&str]) -> Option<Segments> {
    let (mut path, mut depth) = (Segments::new(), 0);
    for &token in tokens.iter().take_while(|token| !["{", "where"].contains(token)) {
        match token {
            "<" => depth += 1,
            ">" => depth -= 1,
            "for" if depth == 0 => return None,
            name if depth == 0 && is_name(name) && name != "dyn" => path.push(name.to_owned()),
            _ => {}
        }
    }
    Some(path)
}
