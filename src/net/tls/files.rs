//! Certificates and keys from PEM files.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use zeroize::Zeroizing;

use super::provider::PROVIDER;
use super::{ecdsa, trust};
use crate::text;

const DER: &str = "openssl converts DER with -inform der";
const KEYS: &str = "RSA of 2048, 3072 or 4096 bits with the usual exponent, ECDSA on P-256, P-384 or P-521 with its public half, or Ed25519";

/// Not as text, since the lines around a PEM block may be in any encoding.
fn read_pem(file: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut pem = Zeroizing::new(Vec::new());
    text::decoded(BufReader::new(File::open(file)?))?.read_to_end(&mut pem)?;
    Ok(pem)
}

/// At least one.
pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let unreadable = |why: &dyn std::error::Error| format!("cannot read certificates from {}: {why}", file.display());
    let pem = read_pem(file).map_err(|error| unreadable(&error))?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => {
            Err(format!("{} holds no PEM certificate; {DER}", file.display()))
        }
        certificates => {
            certificates.map_err(|_| format!("{} holds a PEM block that is cut or damaged", file.display()))
        }
    }
}

pub fn identity(cert_file: &Path, key_file: &Path) -> Result<CertifiedKey, String> {
    let chain = certificates(cert_file)?;
    let unreadable =
        |why: &dyn std::fmt::Display| format!("cannot read a private key from {}: {why}", key_file.display());
    let pem = read_pem(key_file).map_err(|error| unreadable(&error))?;
    if memchr::memmem::find(&pem, b"ENCRYPTED").is_some() {
        return Err(unreadable(&"it has a passphrase; remove that with `openssl pkey`"));
    }
    let der = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| unreadable(&format_args!("it holds no whole PEM key; {DER}")))?;
    let unfit = |why: &str| format!("cannot use {} with the key {}: {why}", cert_file.display(), key_file.display());
    let key = PROVIDER.key_provider.load_private_key(der.clone_key()).ok().or_else(|| ecdsa::signing_key(&der));
    let key = key.ok_or_else(|| unfit(&format!("the key must be {KEYS}")))?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&chain[0])
        .map_err(|_| format!("{} does not start with an X.509 certificate", cert_file.display()))?;
    let signer = key.choose_scheme(&PROVIDER.signature_verification_algorithms.supported_schemes());
    let signature = signer.and_then(|signer| signer.sign(b"stowage").ok()).unwrap_or_default();
    if !trust::is_signed_by(&certificate, PROVIDER.signature_verification_algorithms.all, b"stowage", &signature) {
        return Err(unfit("the first certificate is not of this key"));
    }
    Ok(CertifiedKey::new(chain, key))
}
