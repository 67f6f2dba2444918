//! The ECDSA that ring lacks: the curve P-521, which etcd's `--auto-tls` chooses, and SHA-512 on the other curves.

use std::sync::Arc;

use p521::SecretKey;
use p521::ecdsa::Signature;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::pkcs8::DecodePrivateKey;
use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, alg_id};
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

/// Verifies the signature of a hash.
macro_rules! curve {
    ($curve:ident) => {
        |key, hash, signature| {
            $curve::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(hash, &$curve::ecdsa::Signature::from_der(signature)?)
        }
    };
}

/// A handshake has only the first. `openssl` signs certificates with the others too.
pub static ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 5] = [
    &Ecdsa(alg_id::ECDSA_P521, alg_id::ECDSA_SHA512, &SHA512, curve!(p521)),
    &Ecdsa(alg_id::ECDSA_P521, alg_id::ECDSA_SHA384, &SHA384, curve!(p521)),
    &Ecdsa(alg_id::ECDSA_P521, alg_id::ECDSA_SHA256, &SHA256, curve!(p521)),
    &Ecdsa(alg_id::ECDSA_P384, alg_id::ECDSA_SHA512, &SHA512, curve!(p384)),
    &Ecdsa(alg_id::ECDSA_P256, alg_id::ECDSA_SHA512, &SHA512, curve!(p256)),
];

type Verify = fn(&[u8], &[u8], &[u8]) -> Result<(), p521::ecdsa::Error>;

#[derive(Debug)]
struct Ecdsa(AlgorithmIdentifier, AlgorithmIdentifier, &'static digest::Algorithm, Verify);

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = digest::digest(self.2, message);
        // The same number, at a length that the library takes.
        let hash = [&vec![0; SHA512.output_len() - hash.as_ref().len()], hash.as_ref()].concat();
        self.3(public_key, &hash, signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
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
