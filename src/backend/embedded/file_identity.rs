//! Notices that a path no longer leads to the data file that was opened there. What is written then is lost at the exit.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use parking_lot::Mutex;

use super::atomic_file::AtomicFile;
use crate::backend::Error;

pub struct FileIdentity(Mutex<State>);

struct State {
    /// Its device and inode, which no other file can get while it is open.
    file: (u64, u64),
    is_adrift: bool,
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl FileIdentity {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self(Mutex::new(State { file: identity(&path.metadata()?), is_adrift: false })))
    }

    /// Costs one `stat`. Each change of the answer is logged.
    pub fn check(&self, path: &Path) -> Result<(), Error> {
        let mut state = self.0.lock();
        let fate = match path.metadata() {
            Ok(found) if identity(&found) != state.file => Some("replaced"),
            Ok(found) => (found.len() == 0).then_some("emptied"),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Some("removed or renamed")
            }
            // This says nothing of the file.
            Err(_) => state.is_adrift.then_some("lost"),
        };
        let (name, was_adrift) = (path.display(), std::mem::replace(&mut state.is_adrift, fate.is_some()));
        let Some(fate) = fate else {
            if was_adrift {
                tracing::info!("{name} is back in its place, and takes writes again");
            }
            return Ok(());
        };
        let why = format!("{name} was {fate} while in use, so writes are refused");
        if !was_adrift {
            tracing::error!("{why}. Put it back, or run `stowage backup` before this server stops");
        }
        Err(Error::Unavailable(why))
    }

    /// Renames the copy over the file. No check comes between that and the change of identity.
    pub fn pass_to(&self, copy: &AtomicFile) -> io::Result<()> {
        let (file, mut state) = (identity(&copy.metadata()?), self.0.lock());
        copy.rename()?;
        state.file = file;
        Ok(())
    }
}
