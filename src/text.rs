//! A file's bytes as text, in whichever Unicode encoding an editor or a shell saved it.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

/// Gives UTF-8, without a byte order mark.
pub fn decoded(mut reader: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let start = reader.fill_buf()?;
    // Without a byte order mark, UTF-16 shows in the zero half of the first character.
    let unit = match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => {
            return Err(io::Error::other("it is not UTF-8 or UTF-16 text; save it as UTF-8"));
        }
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => {
            let mark = if start.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
            reader.consume(mark);
            return Ok(Box::new(reader));
        }
    };
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    let (pairs, rest) = bytes.as_chunks();
    let units = Vec::from_iter(pairs.iter().copied().map(unit).skip_while(|&unit| unit == 0xfeff));
    let text = String::from_utf16(&units).ok().filter(|_| rest.is_empty());
    Ok(Box::new(Cursor::new(text.ok_or_else(|| io::Error::other("its UTF-16 is broken; save it as UTF-8"))?)))
}

pub fn read(file: &Path) -> io::Result<String> {
    io::read_to_string(decoded(BufReader::new(std::fs::File::open(file)?))?)
}
