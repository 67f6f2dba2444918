//! Where the configuration comes from.

use std::path::PathBuf;

use super::diagnostic::Report;
use super::files;
use super::flags::Flags;

pub const DEFAULT_DATA_DIR: &str = "./stowage-data";

/// Where the configuration comes from.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// Each is a file, a directory, or `-` for standard input.
    pub paths: Vec<PathBuf>,
    /// Where embedded clusters without a path keep their files.
    pub data_dir: PathBuf,
    /// kube-apiserver's, which beat the files.
    pub flags: Flags,
    pub memory: MemoryFlags,
    /// A file that takes the place of every cluster.
    pub snapshot: Option<PathBuf>,
}

/// In bytes. These beat the `limits` of a ServerConfiguration.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryFlags {
    pub budget: Option<usize>,
    pub watch_cache: Option<usize>,
}

impl Default for Inputs {
    fn default() -> Self {
        Self {
            paths: Vec::new(),
            data_dir: DEFAULT_DATA_DIR.into(),
            flags: Flags::default(),
            memory: MemoryFlags::default(),
            snapshot: None,
        }
    }
}

/// The files that `-c` stands for at this moment. Blocks.
pub fn files_of(inputs: &Inputs) -> Vec<PathBuf> {
    let files = inputs.paths.iter().flat_map(|path| files::expand(path, &mut Report::default()));
    files.filter_map(|file| if let files::File::Path(path) = file { Some(path) } else { None }).collect()
}
