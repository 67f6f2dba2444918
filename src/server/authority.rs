//! Lets in etcdctl 3.4, which is what Debian and conda-forge have.
//!
//! Its `endpoint status` sends the whole URL as `:authority`, and h2 resets such a request before we see it. We never
//! read that header, so in the first request of a connection we overwrite a URL with letters.

use std::ops::Range;

pub const PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
/// The first request's headers come within so many bytes.
const MAX_BYTES: usize = 512;
const HEADERS: u8 = 1;
const END_HEADERS: u8 = 4;
/// In HPACK: a field that enters the table, with the name `:authority`.
const AUTHORITY: u8 = 0x41;
const HUFFMAN: u8 = 0x80;
/// `http://` and `https://`, in Huffman's code.
const SCHEMES: [&[u8]; 2] = [&[0x9d, 0x29, 0xae, 0xe3, 0x0c], &[0x9d, 0x29, 0xad, 0x17, 0x18]];

/// The bytes with which a connection has begun.
#[derive(Default)]
pub struct Opening(Vec<u8>);

impl Opening {
    /// Sees the next bytes before h2 does. False once no later ones can matter.
    pub fn mend(&mut self, bytes: &mut [u8]) -> bool {
        let before = self.0.len();
        self.0.extend(bytes.iter().take(MAX_BYTES - before));
        let Some(block) = first_headers(&self.0) else { return self.0.len() < MAX_BYTES };
        // The letters are fewer than the URL's, so our table of headers keeps all that the client's does.
        if let Some(url) = url_in(&self.0, block).filter(|url| url.start > before) {
            bytes[url.start - before - 1] &= !HUFFMAN;
            bytes[url.start - before..url.end - before].fill(b'x');
        }
        false
    }
}

/// The fields of the first HEADERS frame, once that is whole. Empty if it has padding or a priority.
fn first_headers(bytes: &[u8]) -> Option<Range<usize>> {
    let mut at = PREFACE_BYTES;
    loop {
        let &[high, middle, low, kind, flags, ..] = bytes.get(at..)?.first_chunk::<HEAD_BYTES>()?;
        let start = at + HEAD_BYTES;
        at = start + u32::from_be_bytes([0, high, middle, low]) as usize;
        if kind == HEADERS {
            return (at <= bytes.len()).then_some(start..if flags == END_HEADERS { at } else { start });
        }
    }
}

/// Knows only the short forms in which grpc-go writes the fields before it.
fn url_in(bytes: &[u8], block: Range<usize>) -> Option<Range<usize>> {
    let (bytes, mut at) = (&bytes[..block.end], block.start);
    loop {
        match *bytes.get(at..)? {
            [0x81..=0xfe, ..] => at += 1,
            [field @ AUTHORITY..=0x7e, length, ..] if length | HUFFMAN != 0xff => {
                let value = at + 2..at + 2 + usize::from(length & !HUFFMAN);
                let text = bytes.get(value.clone())?;
                if field == AUTHORITY {
                    return (length >= HUFFMAN && SCHEMES.iter().any(|it| text.starts_with(it))).then_some(value);
                }
                at = value.end;
            }
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(authority: &[u8], data: &[u8]) -> Vec<u8> {
        let frame = |kind, flags, body: &[u8]| [&[0, 0, body.len() as u8, kind, flags, 0, 0, 0, 1], body].concat();
        let fields = [&[0x83, 0x86, 0x44, 2, b'/', b'a', AUTHORITY], authority].concat();
        [vec![0; PREFACE_BYTES], frame(4, 0, &[]), frame(HEADERS, END_HEADERS, &fields), frame(0, 1, data)].concat()
    }

    fn mended(mut bytes: Vec<u8>, cut: usize) -> Vec<u8> {
        let mut opening = Opening::default();
        let _ = bytes.chunks_mut(cut).all(|chunk| opening.mend(chunk));
        bytes
    }

    #[test]
    fn only_a_url_in_the_first_authority_is_changed() {
        for scheme in SCHEMES {
            let url = [&[HUFFMAN | 6], scheme, &[0x7f]].concat();
            let data = [&[AUTHORITY][..], &url].concat();
            let (sound, faulty, fixed) =
                (connection(b"\x01a", &data), connection(&url, &data), connection(b"\x06xxxxxx", &data));
            assert_eq!(mended(faulty.clone(), PREFACE_BYTES + HEAD_BYTES), fixed);
            for cut in 1..=faulty.len() {
                assert_eq!(mended(sound.clone(), cut), sound, "chunks of {cut}");
                assert!([&faulty, &fixed].contains(&&mended(faulty.clone(), cut)), "chunks of {cut}");
            }
        }
    }
}
