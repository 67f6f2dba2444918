//! Finds a file that a `-c` directory leaves out for its extension, though objects are unprotected without it.

use std::fs;
use std::path::{Path, PathBuf};

use super::diagnostic::Report;
use super::document;
use super::files::{self, File};
use super::inputs::Inputs;

/// Each is the start of a kind, so that its lists and its old name count too.
const KINDS: [&str; 2] = ["EncryptionConfig", "AuthorizationPolicy"];
/// A larger file is a database or an archive.
const MAX_BYTES: u64 = 16 << 20;
/// What editors, package managers and people add to the name of a copy, beside digits and punctuation.
const BACKUP_WORDS: &str = "bak bk bkp backup old orig original prev previous save saved copy rej swp swo tmp temp new \
    next dpkg dist ucf rpmsave rpmnew rpmorig pacsave pacnew t z";

/// `key_file` is that of `--encryption-provider-config`.
pub fn check(inputs: &Inputs, key_file: Option<&PathBuf>, report: &mut Report) {
    let given = Vec::from_iter(inputs.paths.iter().chain(key_file).filter_map(|path| path.canonicalize().ok()));
    for entries in inputs.paths.iter().filter_map(|path| fs::read_dir(path).ok()) {
        let (read, mut skipped): (Vec<_>, Vec<_>) =
            entries.flatten().map(|entry| entry.path()).partition(|path| files::is_configuration(path));
        skipped.sort();
        for path in skipped {
            let is_read = |path: PathBuf| {
                given.contains(&path) || read.iter().any(|it| it.canonicalize().is_ok_and(|it| it == path))
            };
            if name_of(&path).starts_with('.')
                || !fs::metadata(&path).is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES)
                || read.iter().any(|real| is_backup(&path, real))
                || path.canonicalize().is_ok_and(is_read)
            {
                continue;
            }
            check_file(&File::Path(path), report);
        }
    }
}

fn check_file(file: &File, report: &mut Report) {
    for kind in KINDS {
        document::for_each_near(kind, file, |document| {
            if document.kind.starts_with(kind) {
                let fault =
                    format!("this {} would be skipped, since its file is not .yaml, .yml or .json", document.kind);
                let advice = "rename the file, or take it out of the directory".to_owned();
                report.error(document.place("").says(fault).suggesting(advice));
            }
        });
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Such as `keys.yaml~`, `#keys.yaml#`, `keys.yaml.2024-05-01` or `keys.bak` beside `keys.yaml`.
fn is_backup(path: &Path, real: &Path) -> bool {
    let (name, real) = (name_of(path), name_of(real));
    let (name, stem) = (name.trim_start_matches('#'), real.rsplit_once('.').map_or(&*real, |(stem, _)| stem));
    let addition = name.strip_prefix(&real).or_else(|| name.strip_prefix(stem).filter(|rest| rest.starts_with('.')));
    addition.is_some_and(|addition| {
        let mut words = addition.split(|it: char| !it.is_alphabetic()).filter(|word| !word.is_empty());
        words.all(|word| BACKUP_WORDS.split(' ').any(|known| known == word))
    })
}
