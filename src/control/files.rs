//! Notices that a configuration file has changed. It polls, which sees through any swap of symbolic links, and works on
//! every file system.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{self, Inputs};

pub const INTERVAL: Duration = Duration::from_millis(200);
/// With thousands of files, looking takes no more than this share of the time.
pub const REST_PER_LOOK: u32 = 100;

/// Device, inode, size, and the time of the last change. `None` for a file that is not there.
type Identity = Option<(u64, u64, u64, i64, i64)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileFingerprints {
    given: BTreeMap<PathBuf, Identity>,
    /// The files that the configuration names.
    referred: BTreeMap<PathBuf, Identity>,
}

impl FileFingerprints {
    /// Blocks.
    pub fn again(&self, inputs: &Inputs) -> Self {
        let stamped = |path: PathBuf| (path.clone(), identity(&path));
        let given = config::files_of(inputs).into_iter().map(stamped).collect();
        Self { given, referred: self.referred.keys().cloned().map(stamped).collect() }
    }

    pub fn referring_to(self, paths: Vec<PathBuf>) -> Self {
        let stamped =
            |path: PathBuf| (path.clone(), self.referred.get(&path).copied().unwrap_or_else(|| identity(&path)));
        Self { referred: paths.into_iter().map(stamped).collect(), given: self.given.clone() }
    }
}

/// A pipe, such as a shell's `<(...)`, has nothing more to say.
fn identity(path: &Path) -> Identity {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
