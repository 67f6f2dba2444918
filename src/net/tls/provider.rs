//! ring's cryptography, and the ECDSA that it lacks.

use std::sync::{Arc, LazyLock};

use rustls::SignatureScheme;
use rustls::crypto::CryptoProvider;

use super::ecdsa;

pub static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
    let mut provider = rustls::crypto::ring::default_provider();
    let algorithms = &mut provider.signature_verification_algorithms;
    algorithms.all = [algorithms.all, &ecdsa::ALGORITHMS].concat().leak();
    algorithms.mapping =
        [algorithms.mapping, &[(SignatureScheme::ECDSA_NISTP521_SHA512, &ecdsa::ALGORITHMS[..1])]].concat().leak();
    Arc::new(provider)
});
