//! ECDSA on the curve P-521, which etcd's `--auto-tls` chooses.

use std::sync::Arc;

use p521::SecretKey;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use p521::pkcs8::DecodePrivateKey;
use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, alg_id};
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

/// TLS has only the first. `openssl` signs certificates with the last.
pub static ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 3] = [
    &Ecdsa(alg_id::ECDSA_SHA512, &SHA512),
    &Ecdsa(alg_id::ECDSA_SHA384, &SHA384),
    &Ecdsa(alg_id::ECDSA_SHA256, &SHA256),
];

#[derive(Debug)]
struct Ecdsa(AlgorithmIdentifier, &'static digest::Algorithm);

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = digest::digest(self.1, message);
        // The same number, at a length that the library takes.
        let hash = [&vec![0; SHA512.output_len() - hash.as_ref().len()], hash.as_ref()].concat();
        let verify =
            || VerifyingKey::from_sec1_bytes(public_key)?.verify_prehash(&hash, &Signature::from_der(signature)?);
        verify().map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Clone, Debug)]
struct Key(p521::ecdsa::SigningKey);

pub fn signing_key(der: &PrivateKeyDer) -> Option<Arc<dyn SigningKey>> {
    let key = match der {
        PrivateKeyDer::Sec1(_) => SecretKey::from_sec1_der(der.secret_der()).ok()?,
        _ => SecretKey::from_pkcs8_der(der.secret_der()).ok()?,
    };
    Some(Arc::new(Key(key.into())))
}

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Signature =
            self.0.try_sign(message).map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
