//! The bytes of each provider, after the envelope's prefix.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::consts::{U12, U16};
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, KeyInit};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::{AeadInOut, AesGcm};
use crypto_secretbox::{AeadInPlace, KeyInit as _, XSalsa20Poly1305};

use crate::catalog::{Algorithm, Key};

const BLOCK: usize = 16;
const TAG: usize = 16;
const GCM_NONCE: usize = 12;
const SECRETBOX_NONCE: usize = 24;

/// The most that a scheme adds to a text.
pub const MAX_OVERHEAD: usize = SECRETBOX_NONCE + TAG;

/// Fresh bytes, enough for the longest nonce.
pub type Random = [u8; SECRETBOX_NONCE];

const RIGHT_SIZE: &str = "a Key has a size that its algorithm takes";
const SHORT_ENOUGH: &str = "a value is far shorter than the cipher's limit";

/// An algorithm with its secret. `key` is where the value is stored.
pub trait Scheme: Send + Sync {
    /// Appends to `out`.
    fn seal(&self, key: &[u8], plain: &[u8], random: &Random, out: &mut Vec<u8>);

    fn open(&self, key: &[u8], sealed: &[u8]) -> Option<Vec<u8>>;

    /// Worded to follow the name of the secret.
    fn why_it_fails(&self) -> &'static str {
        "which does not decrypt it: the secret differs, or the value is damaged"
    }
}

pub fn of(key: &Key) -> Box<dyn Scheme> {
    match (key.algorithm(), key.secret().len()) {
        (Algorithm::Secretbox, _) => Box::new(XSalsa20Poly1305::new_from_slice(key.secret()).expect(RIGHT_SIZE)),
        (_, 16) => with_aes::<Aes128>(key),
        (_, 24) => with_aes::<Aes192>(key),
        _ => with_aes::<Aes256>(key),
    }
}

trait Aes: BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt + KeyInit + Send + Sync + 'static {}

impl Aes for Aes128 {}
impl Aes for Aes192 {}
impl Aes for Aes256 {}

fn with_aes<A: Aes>(key: &Key) -> Box<dyn Scheme> {
    let aes = A::new_from_slice(key.secret()).expect(RIGHT_SIZE);
    if key.algorithm() == Algorithm::AesCbc { Box::new(Cbc(aes)) } else { Box::new(AesGcm::<A, U12>::from(aes)) }
}

/// Appends as much of `random` as the scheme needs.
fn push_nonce<const SIZE: usize>(out: &mut Vec<u8>, random: &Random) -> [u8; SIZE] {
    let nonce = std::array::from_fn(|at| random[at]);
    out.extend_from_slice(&nonce);
    nonce
}

/// Appends `bytes`, and gives their copy to be encrypted in place.
fn push<'o>(out: &'o mut Vec<u8>, bytes: &[u8]) -> &'o mut [u8] {
    let start = out.len();
    out.extend_from_slice(bytes);
    &mut out[start..]
}

/// The IV, and the padded text. Nothing is authenticated.
struct Cbc<A>(A);

impl<A: Aes> Scheme for Cbc<A> {
    fn seal(&self, _: &[u8], plain: &[u8], random: &Random, out: &mut Vec<u8>) {
        let iv = push_nonce::<BLOCK>(out, random);
        out.extend(cbc::Encryptor::inner_iv_init(&self.0, &iv.into()).encrypt_padded_vec::<Pkcs7>(plain));
    }

    fn open(&self, _: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (iv, text) = sealed.split_first_chunk::<BLOCK>()?;
        cbc::Decryptor::inner_iv_init(&self.0, iv.into()).decrypt_padded_vec::<Pkcs7>(text).ok()
    }
}

/// The nonce, the text, and a tag that covers the key too.
impl<A: Aes> Scheme for AesGcm<A, U12> {
    fn seal(&self, key: &[u8], plain: &[u8], random: &Random, out: &mut Vec<u8>) {
        let nonce = push_nonce::<GCM_NONCE>(out, random);
        let tag = self.encrypt_inout_detached(&nonce.into(), key, push(out, plain).into()).expect(SHORT_ENOUGH);
        out.extend_from_slice(&tag);
    }

    fn open(&self, key: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk::<GCM_NONCE>()?;
        let (text, tag) = rest.split_last_chunk::<TAG>()?;
        let mut text = text.to_vec();
        self.decrypt_inout_detached(nonce.into(), key, text.as_mut_slice().into(), tag.into()).ok()?;
        Some(text)
    }

    fn why_it_fails(&self) -> &'static str {
        "which does not decrypt it: the secret differs, or the value is damaged or was moved from another key"
    }
}

/// The nonce, the tag, and the text.
impl Scheme for XSalsa20Poly1305 {
    fn seal(&self, _: &[u8], plain: &[u8], random: &Random, out: &mut Vec<u8>) {
        let nonce = push_nonce::<SECRETBOX_NONCE>(out, random);
        let tag_at = out.len();
        out.extend_from_slice(&[0; TAG]);
        let tag = self.encrypt_in_place_detached(&nonce.into(), b"", push(out, plain)).expect(SHORT_ENOUGH);
        out[tag_at..tag_at + TAG].copy_from_slice(&tag);
    }

    fn open(&self, _: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk::<SECRETBOX_NONCE>()?;
        let (tag, text) = rest.split_first_chunk::<TAG>()?;
        let mut text = text.to_vec();
        self.decrypt_in_place_detached(nonce.into(), b"", &mut text, tag.into()).ok()?;
        Some(text)
    }
}
