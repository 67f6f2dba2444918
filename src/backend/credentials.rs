//! The files by which a cluster and this server know each other. They are read again for each connection or login.

use std::path::{Path, PathBuf};

pub use crate::net::tls::Tls;
use crate::text;

/// The files that hold an etcd user's name and password: `etcd.auth` of a StorageConfiguration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Login {
    pub username_file: PathBuf,
    pub password_file: PathBuf,
}

impl Login {
    pub(super) fn load(&self) -> Result<(String, String), String> {
        Ok((read_secret("etcd user name", &self.username_file)?, read_secret("etcd password", &self.password_file)?))
    }
}

/// Without the last line end that an editor adds.
pub(super) fn read_secret(what: &str, file: &Path) -> Result<String, String> {
    let text = text::read(file).map_err(|error| format!("cannot read the {what} from {}: {error}", file.display()))?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{} holds no {what}", file.display())),
        text => Ok(text.to_owned()),
    }
}
