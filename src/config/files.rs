//! Paths to the files that they name, and those to text.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Component, Path, PathBuf};

use parking_lot::Mutex;

use super::FromCluster;
use super::diagnostic::{Report, SourceLocation};
use crate::text;

pub enum File {
    StandardInput,
    Path(PathBuf),
    ConfigMap(FromCluster),
}

impl File {
    pub fn name(&self) -> String {
        match self {
            Self::StandardInput => "<stdin>".to_owned(),
            Self::Path(path) => path.display().to_string(),
            Self::ConfigMap(source) => format!("ConfigMap kube-system/{}", source.config_map),
        }
    }

    /// What the paths in the file are relative to.
    pub fn directory(&self) -> &Path {
        match self {
            Self::StandardInput | Self::ConfigMap(_) => Path::new(""),
            Self::Path(path) => path.parent().unwrap_or(path),
        }
    }

    /// As UTF-8.
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        match self {
            Self::StandardInput => text::decoded(Cursor::new(read_once(Path::new("-"), || Ok(io::stdin()))?)),
            Self::Path(path) if path.is_file() => text::decoded(BufReader::new(fs::File::open(path)?)),
            Self::Path(pipe) => text::decoded(Cursor::new(read_once(pipe, || fs::File::open(pipe))?)),
            Self::ConfigMap(source) => text::decoded(Cursor::new(source.text.clone())),
        }
    }

    /// `-` is standard input.
    pub fn at(path: &Path) -> Self {
        if path == Path::new("-") { Self::StandardInput } else { Self::Path(path.to_owned()) }
    }

    pub fn text(&self) -> io::Result<String> {
        self.open().and_then(io::read_to_string).map(with_last_line_end)
    }
}

/// kubectl adds one too, which a `|` block at the end then has.
pub(super) fn with_last_line_end(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

/// A pipe has nothing left for a reload, so what it gave is kept.
fn read_once<R: Read>(name: &Path, open: impl FnOnce() -> io::Result<R>) -> io::Result<Vec<u8>> {
    static KEPT: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let mut kept = KEPT.lock();
    if let Some(bytes) = kept.get(name) {
        return Ok(bytes.clone());
    }
    let mut bytes = Vec::new();
    open()?.read_to_end(&mut bytes)?;
    kept.insert(name.to_owned(), bytes.clone());
    Ok(bytes)
}

/// The files that one `-c` stands for.
pub fn expand(path: &Path, report: &mut Report) -> Vec<File> {
    if path == Path::new("-") || !path.is_dir() {
        return vec![File::at(path)];
    }
    let place = SourceLocation::whole(path.display().to_string());
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.unwrap_or_else(|error| {
        report.error(place.says(format!("cannot be read: {error}")));
        Vec::new()
    });
    paths.retain(|path| is_configuration(path));
    paths.sort();
    if paths.is_empty() {
        report.warn(place.says("the directory has no .yaml, .yml or .json file"));
    }
    paths.into_iter().map(File::Path).collect()
}

/// Hidden files are left out: editors and archivers put their own beside the real ones.
pub fn is_configuration(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
        && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        && !path.is_dir()
}

/// One spelling for every path to a file, through links and `..`, whether or not the file exists yet.
pub fn identity(absolute: &Path) -> PathBuf {
    absolute.components().fold(PathBuf::new(), |mut path, component| {
        match component {
            Component::ParentDir => _ = path.pop(),
            other => path.push(other),
        }
        path.canonicalize().unwrap_or(path)
    })
}
