//! What a cluster shows to etcd, once the flags are laid over the files. A password or a client certificate goes only
//! to the servers that it was given for.

use std::path::PathBuf;

use super::values::Endpoint;
use crate::config::diagnostic::Report;
use crate::config::flags::{Given, Settings};
use crate::routing::{Login, Tls};

type FileFlag = Option<Given<Option<PathBuf>>>;

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub tls: Tls,
    pub login: Option<Login>,
}

/// The default cluster's credentials, as far as another cluster may use them.
#[derive(Clone, Default)]
pub struct Shared {
    pub default: Credentials,
    pub default_servers: Vec<Endpoint>,
    pub lends_certificate: bool,
    pub lends_login: bool,
}

impl Shared {
    /// As for kube-apiserver, what the flags give is also for the servers of `--etcd-servers-overrides`.
    pub fn with_overrides(&self, flags: &Settings) -> Self {
        let (lends_certificate, lends_login) = (flags.cert_file.is_some(), flags.password_file.is_some());
        Self { lends_certificate, lends_login, ..self.clone() }
    }

    /// For a cluster without `tls` of its own. True beside them if a client certificate is withheld.
    pub fn lend_to(&self, servers: &[Endpoint]) -> (Credentials, bool) {
        let is_same_etcd = servers.iter().all(|server| self.default_servers.contains(server));
        let Credentials { mut tls, login } = self.default.clone();
        let is_withheld = tls.cert_file.is_some() && !is_same_etcd && !self.lends_certificate;
        if is_withheld {
            (tls.cert_file, tls.key_file) = (None, None);
        }
        (Credentials { tls, login: login.filter(|_| is_same_etcd || self.lends_login) }, is_withheld)
    }
}

impl Credentials {
    /// Each flag replaces its own file.
    pub fn with_flags(self, flags: &Settings, report: &mut Report) -> Self {
        let choose = |flag: &FileFlag, declared| flag.as_ref().map_or(declared, |given| given.value.clone());
        let tls = Tls {
            ca_file: choose(&flags.ca_file, self.tls.ca_file),
            cert_file: choose(&flags.cert_file, self.tls.cert_file),
            key_file: choose(&flags.key_file, self.tls.key_file),
        };
        let (username, password) = self.login.map(|login| (login.username_file, login.password_file)).unzip();
        let (username, password) = (choose(&flags.username_file, username), choose(&flags.password_file, password));
        let mut require_both = |one: &FileFlag, other: &FileFlag, message: &str| {
            if let Some(given) = one.as_ref().or(other.as_ref()) {
                report.error(given.by.place.says(message));
            }
        };
        if tls.cert_file.is_some() != tls.key_file.is_some() {
            require_both(&flags.cert_file, &flags.key_file, "--etcd-certfile and --etcd-keyfile go together");
        }
        if username.is_some() != password.is_some() {
            let message = "--etcd-username-file and --etcd-password-file go together";
            require_both(&flags.username_file, &flags.password_file, message);
        }
        let login = username.zip(password).map(|(username_file, password_file)| Login { username_file, password_file });
        Self { tls, login }
    }
}
