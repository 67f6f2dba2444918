//! Whom a set of certificates vouches for.
//!
//! The path to a CA is found here, by Go's rules, which Kubernetes' tools follow. webpki then has to agree, and compares the
//! names with any constraints. It is overruled only where it is stricter than Go, as for a certificate of X.509 version 1.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{
    CertificateDer, IpAddr, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate, X509Version};

use super::provider::PROVIDER;

/// A peer chooses the intermediates, so the search among them must end soon.
const MAX_SIGNATURES: usize = 16;
const KEYS: &str = "keys must be RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";

#[derive(Clone, Copy)]
enum Role {
    Server,
    Client,
}

#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    subjects: Vec<DistinguishedName>,
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, &'static str> {
        let count = certificates.len();
        Some(Self::of_parsable(certificates))
            .filter(|it| it.certificates.len() == count)
            .ok_or("it holds a certificate that does not parse")
    }

    pub fn of_system() -> Self {
        Self::of_parsable(rustls_native_certs::load_native_certs().certs)
    }

    fn of_parsable(certificates: Vec<CertificateDer<'static>>) -> Self {
        let subject =
            |der: &CertificateDer| Some(DistinguishedName::from(parse(der).ok()?.subject().as_raw().to_vec()));
        let (subjects, certificates) = certificates.into_iter().filter_map(|der| Some((subject(&der)?, der))).unzip();
        Self { certificates, subjects }
    }

    fn verify(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        role: Role,
        now: UnixTime,
    ) -> Result<(), Error> {
        let leaf = parse(der)?;
        check_alone(&leaf, role, now)?;
        if self.certificates.iter().any(|it| it == der) {
            return Ok(());
        }
        let (root, has_constraints) =
            Search { trust: self, intermediates, role, now, signatures_left: MAX_SIGNATURES }.root_of(&leaf, 0)?;
        let usage = if let Role::Server = role { KeyUsage::server_auth() } else { KeyUsage::client_auth() };
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let verify = || {
            let (certificate, roots) = (EndEntityCert::try_from(der)?, [webpki::anchor_from_trusted_cert(root)?]);
            certificate.verify_for_usage(algorithms, &roots, intermediates, now, usage, None, None).map(drop)
        };
        use webpki::Error::{
            CaUsedAsEndEntity, RequiredEkuNotFoundContext, UnsupportedCertVersion, UnsupportedCriticalExtension,
        };
        match verify() {
            Ok(()) => Ok(()),
            Err(
                CaUsedAsEndEntity
                | RequiredEkuNotFoundContext(_)
                | UnsupportedCertVersion
                | UnsupportedCriticalExtension,
            ) => match has_constraints {
                false => Ok(()),
                true => Err(refusal(
                    &leaf,
                    "has a CA with name constraints, and is of a kind that those cannot be checked for",
                )),
            },
            Err(webpki::Error::NameConstraintViolation) => {
                Err(refusal(&leaf, "has a name that its CA may not sign for"))
            }
            Err(other) => Err(refusal(&leaf, format!("or one of its chain breaks a rule of X.509 ({other})"))),
        }
    }
}

struct Search<'a> {
    trust: &'a Trust,
    intermediates: &'a [CertificateDer<'a>],
    role: Role,
    now: UnixTime,
    signatures_left: usize,
}

impl<'a> Search<'a> {
    /// With whether a CA on the way constrains names. `below` counts the intermediates so far.
    fn root_of(&mut self, subject: &X509Certificate, below: u32) -> Result<(&'a CertificateDer<'a>, bool), Error> {
        let wanted = subject.issuer().as_raw();
        let roots =
            self.trust.certificates.iter().zip(&self.trust.subjects).filter(|(_, name)| name.as_ref() == wanted);
        let candidates = roots.map(|(der, _)| (der, true)).chain(self.intermediates.iter().map(|der| (der, false)));
        let mut first_fault = None;
        for (der, is_root) in candidates {
            let Some(issuer) = parse(der).ok().filter(|it| it.subject().as_raw() == wanted && it != subject) else {
                continue;
            };
            let has_constraints = !issuer.name_constraints().is_ok_and(|it| it.is_none());
            let found = self.check_issued(&issuer, is_root, subject, below);
            match found.and_then(|()| if is_root { Ok((der, false)) } else { self.root_of(&issuer, below + 1) }) {
                Ok((root, above)) => return Ok((root, above || has_constraints)),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        Err(first_fault.unwrap_or_else(|| unknown_issuer(subject)))
    }

    fn check_issued(
        &mut self,
        issuer: &X509Certificate,
        is_root: bool,
        subject: &X509Certificate,
        below: u32,
    ) -> Result<(), Error> {
        self.signatures_left =
            self.signatures_left.checked_sub(1).ok_or_else(|| refusal(subject, "has too long a chain"))?;
        let (signed, algorithms) = (subject.tbs_certificate.as_ref(), PROVIDER.signature_verification_algorithms.all);
        if !is_signed_by(issuer, algorithms, signed, &subject.signature_value.data) {
            let why = format_args!(
                "is signed with SHA-1, or by another key than that of the CA {:?}; {KEYS}",
                issuer.subject().to_string()
            );
            return Err(refusal(subject, why));
        }
        let constraints = issuer.basic_constraints().ok().flatten().map(|it| it.value);
        let is_ca = constraints.is_some_and(|it| it.ca && it.path_len_constraint.is_none_or(|most| below <= most));
        let may_sign = issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|it| it.value.key_cert_sign()));
        match may_sign && (is_ca || is_root && issuer.version() == X509Version::V1) {
            true => check_alone(issuer, self.role, self.now),
            false => Err(refusal(issuer, "has signed another, but is not that of a CA which may")),
        }
    }
}

fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, Error> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(CertificateError::BadEncoding.into()),
    }
}

fn refusal(certificate: &X509Certificate, why: impl std::fmt::Display) -> Error {
    let why: Box<dyn std::error::Error + Send + Sync> =
        format!("the certificate of {:?} {why}", certificate.subject().to_string()).into();
    CertificateError::Other(rustls::OtherError(why.into())).into()
}

fn unknown_issuer(certificate: &X509Certificate) -> Error {
    refusal(certificate, format_args!("is signed by an unknown authority, {:?}", certificate.issuer().to_string()))
}

/// Its dates, its purposes, and that it demands nothing else.
fn check_alone(certificate: &X509Certificate, role: Role, now: UnixTime) -> Result<(), Error> {
    let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
    if now > validity.not_after.timestamp() {
        return Err(refusal(certificate, format_args!("expired on {}", validity.not_after)));
    }
    if now < validity.not_before.timestamp() {
        return Err(refusal(
            certificate,
            format_args!("is not valid before {}; check the clocks", validity.not_before),
        ));
    }
    for extension in certificate.extensions() {
        use ParsedExtension::{
            BasicConstraints, CRLDistributionPoints, CertificatePolicies, ExtendedKeyUsage, KeyUsage, NameConstraints,
            SubjectAlternativeName,
        };
        match (extension.parsed_extension(), role) {
            (ExtendedKeyUsage(usage), Role::Server) if !usage.any && !usage.server_auth => {
                return Err(refusal(certificate, "is not for a server: it lacks the usage serverAuth"));
            }
            (ExtendedKeyUsage(usage), Role::Client) if !usage.any && !usage.client_auth => {
                return Err(refusal(certificate, "is not for a client: it lacks the usage clientAuth"));
            }
            (
                BasicConstraints(_)
                | CRLDistributionPoints(_)
                | CertificatePolicies(_)
                | ExtendedKeyUsage(_)
                | KeyUsage(_)
                | NameConstraints(_)
                | SubjectAlternativeName(_),
                _,
            ) => {}
            (other, _)
                if extension.critical
                    || other.error().is_some()
                        && extension.oid == x509_parser::oid_registry::OID_X509_EXT_EXTENDED_KEY_USAGE =>
            {
                return Err(refusal(
                    certificate,
                    format_args!("has the extension {}, which is not understood", extension.oid),
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// webpki could tell, but not of a certificate that it refuses. `*` stands for one whole label, the first.
fn names(own: &GeneralName, wanted: &ServerName) -> bool {
    match (own, wanted) {
        (GeneralName::IPAddress(own), ServerName::IpAddress(IpAddr::V4(wanted))) => *own == wanted.as_ref(),
        (GeneralName::IPAddress(own), ServerName::IpAddress(IpAddr::V6(wanted))) => *own == wanted.as_ref(),
        (GeneralName::DNSName(own), ServerName::DnsName(wanted)) => {
            let wanted = wanted.as_ref().trim_end_matches('.');
            match own.strip_prefix("*.") {
                Some(parent) => wanted.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
                None => wanted.eq_ignore_ascii_case(own),
            }
        }
        _ => false,
    }
}

/// By the certificate's key, under any of these algorithms.
pub fn is_signed_by(
    certificate: &X509Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(certificate.public_key().raw);
    RawPublicKeyEntity::try_from(&key)
        .is_ok_and(|key| algorithms.iter().any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

fn verify_tls12(
    message: &[u8],
    der: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let mut schemes = PROVIDER.signature_verification_algorithms.mapping.iter();
    let (certificate, algorithms) =
        (parse(der)?, schemes.find(|(scheme, _)| *scheme == signed.scheme).map_or(&[][..], |it| it.1));
    let is_valid = is_signed_by(&certificate, algorithms, message, signed.signature());
    is_valid.then(HandshakeSignatureValid::assertion).ok_or_else(|| wrong_key(&certificate))
}

fn verify_tls13(
    message: &[u8],
    der: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let (certificate, algorithms) = (parse(der)?, &PROVIDER.signature_verification_algorithms);
    let verified = rustls::crypto::verify_tls13_signature_with_raw_key(
        message,
        &certificate.public_key().raw.into(),
        signed,
        algorithms,
    );
    verified.map_err(|_| wrong_key(&certificate))
}

fn wrong_key(certificate: &X509Certificate) -> Error {
    refusal(certificate, format_args!("is not of the key that signed the handshake, or that is not supported; {KEYS}"))
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(der, intermediates, Role::Server, now)?;
        let (leaf, wanted) = (parse(der)?, name.to_str());
        match leaf.subject_alternative_name().ok().flatten() {
            Some(own) if own.value.general_names.iter().any(|it| names(it, name)) => {
                Ok(ServerCertVerified::assertion())
            }
            Some(_) => Err(refusal(&leaf, format_args!("is not valid for {wanted}: its subjectAltName lacks that"))),
            None => Err(refusal(&leaf, format_args!("has no subjectAltName, so it is not valid for {wanted}"))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Trust {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(der, intermediates, Role::Client, now).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        let fits = |own, wanted: &str| names(&own, &ServerName::try_from(wanted).unwrap());
        for (own, wanted, is_named) in [
            ("*.example.com", "A.Example.com.", true),
            ("*.example.com", "a.b.example.com", false),
            ("*.example.com", "example.com", false),
            ("a*.example.com", "ab.example.com", false),
            ("*", "localhost", false),
            ("127.0.0.1", "127.0.0.1", false),
        ] {
            assert_eq!(fits(GeneralName::DNSName(own), wanted), is_named, "{own} and {wanted}");
        }
        assert!(fits(GeneralName::IPAddress(&[127, 0, 0, 1]), "127.0.0.1"));
        assert!(!fits(GeneralName::IPAddress(&[127, 0, 0, 1]), "127.0.0.2"));
    }
}
