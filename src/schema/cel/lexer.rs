//! Cuts a CEL expression into tokens.

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Box<str>),
    Bytes(Box<[u8]>),
    Type(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'s> {
    Literal(Literal),
    /// Its range depends on the sign before it.
    Magnitude(u64),
    Word(&'s str),
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 24] = [
    ".", "(", ")", ",", "==", "!=", "<=", ">=", "&&", "||", "[", "]", "{", "}", "?", ":", "+", "-", "*", "/", "%", "!",
    "<", ">",
];

/// Takes the next token off `rest`. After a failure, `rest` starts with the token at fault.
pub fn next<'s>(rest: &mut &'s str) -> Result<Token<'s>, &'static str> {
    skip_blanks(rest);
    let text = *rest;
    let word = &text[..span(text, 0, |byte| byte.is_ascii_alphanumeric() || *byte == b'_')];
    let is_prefix = || ["", "r", "b", "br"].iter().any(|prefix| prefix.eq_ignore_ascii_case(word));
    let (token, length) = match text.as_bytes() {
        [] => (Token::End, 0),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text).ok_or("the number is out of range")?,
        _ if text[word.len()..].starts_with(['\'', '"']) && is_prefix() => {
            let (literal, after) = quoted(&text[word.len()..], word.contains(['r', 'R']), word.contains(['b', 'B']))?;
            (Token::Literal(literal), text.len() - after.len())
        }
        _ if !word.is_empty() => (if word == "in" { Token::Symbol("in") } else { Token::Word(word) }, word.len()),
        _ => {
            let symbol = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)).ok_or("unexpected character")?;
            (Token::Symbol(symbol), symbol.len())
        }
    };
    *rest = &text[length..];
    Ok(token)
}

pub fn skip_blanks(rest: &mut &str) {
    *rest = rest.trim_ascii_start();
    while rest.starts_with("//") {
        *rest = rest.split_once('\n').map_or("", |(_, after)| after).trim_ascii_start();
    }
}

/// Where the run of `wanted` bytes that starts at `start` ends.
fn span(text: &str, start: usize, wanted: fn(&u8) -> bool) -> usize {
    start + text.bytes().skip(start).take_while(wanted).count()
}

fn number(text: &str) -> Option<(Token<'static>, usize)> {
    let integer = |value, end: usize| match text[end..].starts_with(['u', 'U']) {
        true => (Token::Literal(Literal::Uint(value)), end + 1),
        false => (Token::Magnitude(value), end),
    };
    if text.starts_with("0x") {
        let end = span(text, 2, u8::is_ascii_hexdigit);
        return Some(integer(u64::from_str_radix(&text[2..end], 16).ok()?, end));
    }
    let whole = span(text, 0, u8::is_ascii_digit);
    let mut end = whole;
    if let [b'.', b'0'..=b'9', ..] = text.as_bytes()[end..] {
        end = span(text, end + 1, u8::is_ascii_digit);
    }
    if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] = text.as_bytes()[end..] {
        end = span(text, end + 2, u8::is_ascii_digit);
    }
    if end == whole {
        return Some(integer(text[..end].parse().ok()?, end));
    }
    let value = text[..end].parse().ok().filter(|value: &f64| value.is_finite())?;
    Some((Token::Literal(Literal::Double(value)), end))
}

fn quoted(text: &str, is_raw: bool, is_bytes: bool) -> Result<(Literal, &str), &'static str> {
    let (fence, mut rest) = text.split_at(if text.starts_with("'''") || text.starts_with("\"\"\"") { 3 } else { 1 });
    let mut bytes = Vec::new();
    while !rest.starts_with(fence) {
        let allowed = |c: &char| fence.len() == 3 || !matches!(c, '\n' | '\r');
        let mut character = rest.chars().next().filter(allowed).ok_or("the string is not closed")?;
        rest = &rest[character.len_utf8()..];
        if character == '\\' && !is_raw {
            let is_byte = is_bytes && !rest.starts_with(['u', 'U']);
            (character, rest) = escape(rest).ok_or("the string has an invalid escape")?;
            if is_byte {
                bytes.push(character as u8);
                continue;
            }
        }
        bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    let literal =
        if is_bytes { Literal::Bytes(bytes.into()) } else { Literal::Str(String::from_utf8_lossy(&bytes).into()) };
    Ok((literal, &rest[fence.len()..]))
}

/// The character that the text after a backslash stands for.
pub fn escape(text: &str) -> Option<(char, &str)> {
    let coded = |start: usize, end: usize, radix| {
        let digits = text.get(start..end).filter(|digits| !digits.starts_with('+'))?;
        Some((char::from_u32(u32::from_str_radix(digits, radix).ok()?)?, &text[end..]))
    };
    let character = match text.chars().next()? {
        'x' | 'X' => return coded(1, 3, 16),
        'u' => return coded(1, 5, 16),
        'U' => return coded(1, 9, 16),
        '0'..='3' => return coded(0, 3, 8),
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        plain @ ('\\' | '\'' | '"' | '`' | '?') => plain,
        _ => return None,
    };
    Some((character, &text[1..]))
}
