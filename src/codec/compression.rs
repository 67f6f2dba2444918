//! Reads kube-apiserver's compression frames (KEP-6264), which lie inside any encryption. We write none.
//!
//! A frame is `\0k8s`, a byte for the algorithm, a little-endian CRC32C of all its other bytes, and the body.

use std::borrow::Cow;

use crc::{CRC_32_ISCSI, Crc};
use miniz_oxide::inflate::decompress_to_vec_with_limit;

use super::undecodable::Undecodable;

const MAGIC: &[u8] = b"\0k8s";
const STORED: u8 = 0;
/// The body is the length of the text as a varint, and a raw DEFLATE stream.
const DEFLATE: u8 = 1;
/// The format gives the length three bytes, so no value inflates to 2 MiB or more.
const MAX_LENGTH_BYTES: usize = 3;

static CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// A value that is no frame comes back as it is. As in kube-apiserver, only a wrong checksum means damage.
pub fn decompress(value: Cow<'_, [u8]>) -> Result<Cow<'_, [u8]>, Undecodable> {
    if value.first() != MAGIC.first() {
        return Ok(value);
    }
    let (head, body) =
        checked(&value).ok_or_else(|| Undecodable::damaged("its compression frame fails its checksum"))?;
    let text = match head.strip_prefix(MAGIC) {
        Some([STORED]) => Some(body.to_vec()),
        Some([DEFLATE]) => inflate(body),
        _ => None,
    };
    let unknown = || Undecodable::intact("it is an intact compression frame, in a form that stowage does not know");
    text.map(Cow::Owned).ok_or_else(unknown)
}

/// What comes before and after the checksum, if that is right.
fn checked(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    let (head, rest) = frame.split_at_checked(MAGIC.len() + 1)?;
    let (checksum, body) = rest.split_first_chunk()?;
    let mut digest = CRC32C.digest();
    digest.update(head);
    digest.update(body);
    (digest.finalize() == u32::from_le_bytes(*checksum)).then_some((head, body))
}

fn inflate(body: &[u8]) -> Option<Vec<u8>> {
    let last = body.iter().take(MAX_LENGTH_BYTES).position(|byte| byte & 0x80 == 0)?;
    let (varint, stream) = body.split_at(last + 1);
    let length = varint.iter().rfold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
    decompress_to_vec_with_limit(stream, length).ok().filter(|text| text.len() == length)
}

#[cfg(test)]
mod tests {
    use miniz_oxide::deflate::compress_to_vec;

    use super::*;

    fn frame(algorithm: u8, body: &[u8]) -> Vec<u8> {
        let checksum = CRC32C.checksum(&[MAGIC, &[algorithm], body].concat());
        [MAGIC, &[algorithm], &checksum.to_le_bytes(), body].concat()
    }

    fn deflated(varint: &[u8], length: usize) -> Vec<u8> {
        frame(DEFLATE, &[varint, &compress_to_vec(&vec![b'x'; length], 1)].concat())
    }

    #[test]
    fn a_frame_that_is_changed_or_cut_anywhere_is_damaged() {
        for whole in [frame(STORED, &[b'x'; 300]), deflated(&[0xac, 2], 300)] {
            assert_eq!(*decompress(whole.clone().into()).unwrap(), [b'x'; 300]);
            for at in 1..whole.len() {
                let mut changed = whole.clone();
                changed[at] ^= 1;
                for value in [&changed[..], &whole[..at]] {
                    assert!(!decompress(value.into()).unwrap_err().is_intact, "{at}");
                }
            }
        }
    }

    #[test]
    fn a_frame_with_a_right_checksum_is_intact_and_never_inflates_past_its_bound() {
        for (case, value) in [
            ("a newer algorithm", frame(2, b"anything")),
            ("longer than declared", deflated(&[10], 1 << 22)),
            ("shorter than declared", deflated(&[10], 9)),
            ("above the bound", deflated(&[0x80, 0x80, 0x80, 1], 1 << 21)),
            ("no length", frame(DEFLATE, b"")),
        ] {
            assert!(decompress(value.into()).unwrap_err().is_intact, "{case}");
        }
    }
}
