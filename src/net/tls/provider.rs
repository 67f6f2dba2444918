//! ring's cryptography, and the curve P-521, which it lacks.

use std::sync::{Arc, LazyLock};

use rustls::SignatureScheme;
use rustls::crypto::CryptoProvider;

use super::p521;

pub static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
    let mut provider = rustls::crypto::ring::default_provider();
    let algorithms = &mut provider.signature_verification_algorithms;
    algorithms.all = [algorithms.all, &p521::ALGORITHMS].concat().leak();
    algorithms.mapping =
        [algorithms.mapping, &[(SignatureScheme::ECDSA_NISTP521_SHA512, &p521::ALGORITHMS[..1])]].concat().leak();
    Arc::new(provider)
});
