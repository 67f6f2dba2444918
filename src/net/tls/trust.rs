//! Whom a set of certificates vouches for.
//!
//! webpki decides, as for a browser. Go, and so Kubernetes, also takes a certificate that is itself in the set, one of X.509
//! version 1, and one that could be a CA. Those are checked here.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Version};

use super::provider::PROVIDER;

const MAX_INTERMEDIATES: usize = 6;
const KEYS: &str = "keys must be RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";

#[derive(Clone, Copy)]
enum Role {
    Server,
    Client,
}

#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    subjects: Vec<DistinguishedName>,
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, &'static str> {
        let trust = Self::of_parsable(certificates);
        if trust.roots.len() == trust.certificates.len() {
            Ok(trust)
        } else {
            Err("it holds a certificate that does not parse")
        }
    }

    pub fn of_system() -> Self {
        Self::of_parsable(rustls_native_certs::load_native_certs().certs)
    }

    fn of_parsable(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, subjects: roots.subjects(), roots }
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
        if leaf.version() != X509Version::V3 || leaf.is_ca() {
            return self.find_issuer(leaf, intermediates, role, now);
        }
        let usage = if let Role::Server = role { KeyUsage::server_auth() } else { KeyUsage::client_auth() };
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let verify = || {
            let certificate = EndEntityCert::try_from(der)?;
            certificate.verify_for_usage(algorithms, &self.roots.roots, intermediates, now, usage, None, None).map(drop)
        };
        verify().map_err(|error| match error {
            webpki::Error::UnknownIssuer => unknown_issuer(&leaf),
            webpki::Error::CertExpired { .. } | webpki::Error::CertNotValidYet { .. } => {
                refusal(&leaf, "has an intermediate certificate that has expired or is not valid yet")
            }
            webpki::Error::NameConstraintViolation => refusal(&leaf, "has a name that its CA may not sign for"),
            webpki::Error::InvalidSignatureForPublicKey => {
                refusal(&leaf, format!("was not signed by the key of the trusted CA of that name; also, {KEYS}"))
            }
            webpki::Error::UnsupportedSignatureAlgorithmContext(_)
            | webpki::Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
                refusal(&leaf, format!("is signed with SHA-1, or with a key or a hash that is not supported; {KEYS}"))
            }
            other => refusal(&leaf, format!("or one of its chain breaks a rule of X.509 ({other})")),
        })
    }

    /// Follows the chain in the order in which it was sent. No issuer may constrain names, since those are not compared here.
    fn find_issuer<'a>(
        &self,
        mut subject: X509Certificate<'a>,
        intermediates: &'a [CertificateDer],
        role: Role,
        now: UnixTime,
    ) -> Result<(), Error> {
        let mut intermediates = intermediates.iter().take(MAX_INTERMEDIATES);
        for below in 0.. {
            let has_issued = |issuer: &X509Certificate, is_root: bool| {
                let constraints = issuer.basic_constraints().ok().flatten().map(|it| it.value);
                let is_ca =
                    constraints.is_some_and(|it| it.ca && it.path_len_constraint.is_none_or(|most| below <= most));
                let (signed, algorithms) =
                    (subject.tbs_certificate.as_ref(), PROVIDER.signature_verification_algorithms.all);
                issuer.subject().as_raw() == subject.issuer().as_raw()
                    && (is_ca || is_root && issuer.version() == X509Version::V1)
                    && issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|it| it.value.key_cert_sign()))
                    && issuer.name_constraints().is_ok_and(|it| it.is_none())
                    && is_signed_by(issuer, algorithms, signed, &subject.signature_value.data)
            };
            let mut roots =
                self.certificates.iter().filter_map(|it| parse(it).ok()).filter(|it| has_issued(it, true)).peekable();
            if roots.peek().is_some() {
                return roots.map(|root| check_alone(&root, role, now)).reduce(Result::or).unwrap_or(Ok(()));
            }
            let Some(issuer) = intermediates.next().and_then(|it| parse(it).ok()).filter(|it| has_issued(it, false))
            else {
                break;
            };
            check_alone(&issuer, role, now)?;
            subject = issuer;
        }
        Err(unknown_issuer(&subject))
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
            BasicConstraints, CertificatePolicies, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAlternativeName,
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
        match EndEntityCert::try_from(der).and_then(|it| it.verify_is_valid_for_subject_name(name)) {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(_) if leaf.subject_alternative_name().is_ok_and(|it| it.is_none()) => {
                Err(refusal(&leaf, format_args!("has no subjectAltName, so it is not valid for {wanted}")))
            }
            Err(_) => Err(refusal(&leaf, format_args!("is not valid for {wanted}: its subjectAltName lacks that"))),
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
