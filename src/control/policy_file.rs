//! The record of an AuthorizationPolicy, for a server whose cluster does not take it. Its presence counts, whatever its
//! format.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::object::Status;

const NAME: &str = "policy-record.json";
const CONTENT: &[u8] = b"{\"format\":1}\n";

pub struct PolicyFile {
    data_dir: PathBuf,
    has_complained: AtomicBool,
}

impl PolicyFile {
    pub fn new(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.to_owned(), has_complained: false.into() }
    }

    pub fn exists(&self) -> bool {
        self.data_dir.join(NAME).exists()
    }

    /// A failure is logged, once.
    pub fn keep(&self) {
        if !self.exists()
            && let Err(error) = self.write()
            && !self.has_complained.swap(true, Relaxed)
        {
            tracing::error!(
                "neither the cluster nor {} can record that there is an AuthorizationPolicy, so a start without it would \
                 allow everything; give --data-dir a directory that is writable and lasts: {error}",
                self.data_dir.display()
            );
        }
    }

    fn write(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.data_dir)?;
        let mut file = File::create(self.data_dir.join(NAME))?;
        file.write_all(CONTENT)?;
        file.sync_all()?;
        File::open(&self.data_dir)?.sync_all()
    }

    /// False if there was none.
    pub fn remove(&self) -> Result<bool, Status> {
        let (path, existed) = (self.data_dir.join(NAME), self.exists());
        match fs::remove_file(&path) {
            Err(error) if existed => Err(Status::internal(format_args!("cannot remove {}: {error}", path.display()))),
            _ => Ok(existed),
        }
    }
}
