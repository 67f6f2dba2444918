//! A file that is written beside its place, and takes that place whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

/// Only its owner can read it. Dropping it removes what has not been put in place.
pub struct AtomicFile {
    path: PathBuf,
    target: PathBuf,
}

impl AtomicFile {
    pub fn beside(target: &Path) -> io::Result<(Self, File)> {
        Self::with_suffix(target, &format!("{:08x}.partial", rand::random::<u32>()))
    }

    pub(super) fn with_suffix(target: &Path, suffix: &str) -> io::Result<(Self, File)> {
        let (path, target) = (sibling(target, suffix)?, followed(target)?);
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        Ok((Self { path, target }, file))
    }

    /// Takes the owner and the mode of the file that it is to replace.
    pub(super) fn inherit(&self, file: &File) -> io::Result<()> {
        let (old, new) = (self.target.metadata()?, file.metadata()?);
        if (old.uid(), old.gid()) != (new.uid(), new.gid()) {
            // Only root can give a file away. For anyone else, the group is what keeps others' access.
            fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())))?;
        }
        file.set_permissions(old.permissions())
    }

    pub(super) fn metadata(&self) -> io::Result<fs::Metadata> {
        self.path.metadata()
    }

    /// Waits for any other process that holds it.
    pub fn lock_directory(&self) -> io::Result<File> {
        let directory = File::open(self.target.parent().unwrap_or(&self.target))?;
        directory.lock().map(|()| directory)
    }

    /// The contents must be on the disk already.
    pub fn replace(self) -> io::Result<()> {
        self.rename()?;
        sync_name(&self.target)
    }

    /// Not durable before [`sync_name`].
    pub(super) fn rename(&self) -> io::Result<()> {
        fs::rename(&self.path, &self.target)
    }

    /// As [`Self::replace`], but fails if the place has been taken meanwhile.
    pub(super) fn create(self) -> io::Result<()> {
        fs::hard_link(&self.path, &self.target)?;
        sync_name(&self.target)
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn sibling(target: &Path, suffix: &str) -> io::Result<PathBuf> {
    Ok(followed(target)?.with_added_extension(suffix))
}

/// A new name is durable only once its directory is.
pub fn sync_name(path: &Path) -> io::Result<()> {
    followed(path)?.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

/// Whether the path still leads to this open file.
pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let (open, named) = (file.metadata()?, path.metadata()?);
    Ok((open.dev(), open.ino()) == (named.dev(), named.ino()))
}

/// A symbolic link stays, and the file behind it is replaced.
fn followed(path: &Path) -> io::Result<PathBuf> {
    if path.is_symlink() { path.canonicalize() } else { std::path::absolute(path) }
}
