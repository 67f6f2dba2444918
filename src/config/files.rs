//! Paths to text, in whichever Unicode encoding an editor or a shell saved it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Component, Path, PathBuf};

use parking_lot::Mutex;

use super::FromCluster;
use super::diagnostic::{Report, SourceLocation};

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

    /// UTF-16 comes out as UTF-8.
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        let mut reader: Box<dyn BufRead + Send> = match self {
            Self::StandardInput => Box::new(Cursor::new(read_once(Path::new("-"), || Ok(io::stdin()))?)),
            Self::Path(path) if path.is_file() => Box::new(BufReader::new(fs::File::open(path)?)),
            Self::Path(pipe) => Box::new(Cursor::new(read_once(pipe, || fs::File::open(pipe))?)),
            Self::ConfigMap(source) => Box::new(Cursor::new(source.text.clone())),
        };
        let Some(unit) = utf16_unit(reader.fill_buf()?)? else { return Ok(reader) };
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        let (pairs, rest) = bytes.as_chunks();
        let text: Option<String> = char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect();
        let text = text.filter(|_| rest.is_empty());
        Ok(Box::new(Cursor::new(text.ok_or_else(|| io::Error::other("its UTF-16 is broken; save it as UTF-8"))?)))
    }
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
    if path == Path::new("-") {
        return vec![File::StandardInput];
    }
    if !path.is_dir() {
        return vec![File::Path(path.to_owned())];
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

type Unit = fn([u8; 2]) -> u16;

/// Without a byte order mark, UTF-16 shows in the zero half of the first character.
fn utf16_unit(start: &[u8]) -> io::Result<Option<Unit>> {
    match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => {
            Err(io::Error::other("it is not UTF-8 or UTF-16 text; save it as UTF-8"))
        }
        [0xff, 0xfe, ..] | [_, 0, ..] => Ok(Some(u16::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, _, ..] => Ok(Some(u16::from_be_bytes)),
        _ => Ok(None),
    }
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
