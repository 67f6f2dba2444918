//! The files by which a cluster and this server know each other. They are read again for each connection or login.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// In PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// `None` trusts the system's roots.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Tls {
    pub(super) fn load(&self) -> Result<ClientConfig, String> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(self.roots()?);
        let config = match (&self.cert_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert_file), Some(key_file)) => {
                let key = PrivateKeyDer::from_pem_file(key_file)
                    .map_err(|error| format!("cannot read a private key from {}: {error}", key_file.display()))?;
                builder.with_client_auth_cert(certificates(cert_file)?, key).map_err(|error| {
                    format!("cannot use {} with the key {}: {error}", cert_file.display(), key_file.display())
                })?
            }
            (Some(file), None) => return Err(format!("the client certificate {} needs a key file", file.display())),
            (None, Some(file)) => return Err(format!("the client key {} needs a certificate file", file.display())),
        };
        Ok(config)
    }

    fn roots(&self) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        let Some(ca_file) = &self.ca_file else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            return Ok(roots);
        };
        for certificate in certificates(ca_file)? {
            roots.add(certificate).map_err(|error| format!("cannot use {} as a CA: {error}", ca_file.display()))?;
        }
        Ok(roots)
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(format!("{} holds no PEM certificate", file.display())),
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("cannot read certificates from {}: {error}", file.display())),
    }
}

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

/// Without the byte order mark and the last line end that an editor adds.
pub(super) fn read_secret(what: &str, file: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(file)
        .map_err(|error| format!("cannot read the {what} from {}: {error}", file.display()))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{} holds no {what}", file.display())),
        text => Ok(text.to_owned()),
    }
}
