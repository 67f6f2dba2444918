//! Moves through common YAML by its blanks, comments and scalars. `None` means that the text needs the full parser.

use std::borrow::Cow;
use std::iter::repeat_n;

use memchr::{memchr, memchr_iter, memchr3};

pub type Column = isize;
/// That of the end of a document, which closes every collection.
pub const NO_COLUMN: Column = -1;

/// What the end of the text looks like.
const END: u8 = b'\n';
/// Saves a folded scalar its first few reallocations.
const FOLDED_CAPACITY: usize = 256;

#[derive(Clone)]
pub struct Cursor<'a> {
    text: &'a str,
    /// Always at a character's start.
    at: usize,
    pub line: usize,
    line_start: usize,
    tabs_in_block_scalars: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, line: 1, line_start: 0, tabs_in_block_scalars: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(END)
    }

    pub fn peek(&self) -> u8 {
        self.byte(0)
    }

    pub fn advance(&mut self, bytes: usize) {
        self.at += bytes;
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        self.at += bytes;
        &self.text[self.at - bytes..self.at]
    }

    /// Not for a line feed.
    pub fn eat(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == byte;
        self.at += usize::from(is_there);
        is_there
    }

    pub fn column(&self) -> Column {
        match self.at - self.line_start {
            _ if self.at == self.text.len() => NO_COLUMN,
            0 if self.rest().starts_with(b"---") => NO_COLUMN,
            column => column.cast_signed(),
        }
    }

    pub fn is_at_blank(&self) -> bool {
        is_blank(self.peek())
    }

    pub fn is_at_item(&self) -> bool {
        self.peek() == b'-' && is_blank(self.byte(1))
    }

    /// Indentation is half of a CRD's text.
    fn skip_spaces(&mut self) {
        while let Some(eight) = self.rest().first_chunk() {
            let others = u64::from_le_bytes(*eight) ^ u64::from_le_bytes([b' '; 8]);
            if others != 0 {
                return self.advance(others.trailing_zeros() as usize / 8);
            }
            self.at += 8;
        }
        while self.eat(b' ') {}
    }

    fn eat_line_feed(&mut self) -> bool {
        let is_there = self.rest().first() == Some(&b'\n');
        if is_there {
            self.at += 1;
            (self.line, self.line_start) = (self.line + 1, self.at);
        }
        is_there
    }

    /// Gives the number of line feeds among them.
    fn skip_blanks(&mut self) -> usize {
        let first = self.line;
        self.skip_spaces();
        while self.eat_line_feed() {
            self.skip_spaces();
        }
        self.line - first
    }

    pub fn skip_to_content(&mut self) {
        self.skip_blanks();
        while self.peek() == b'#' {
            self.at += memchr(b'\n', self.rest()).unwrap_or(self.rest().len());
            self.skip_blanks();
        }
    }

    /// Skips spaces. If only a comment is then left of the line, it says so and goes on to the next content.
    pub fn end_line(&mut self) -> bool {
        let start = self.at;
        self.skip_spaces();
        let is_over = self.peek() == b'\n' || self.peek() == b'#' && self.at > start;
        if is_over {
            self.skip_to_content();
        }
        is_over
    }

    pub fn skip_flow_space(&mut self, parent: Column) -> Option<()> {
        (self.skip_blanks() == 0 || self.column() > parent).then_some(())
    }

    /// The others are blanks, line breaks or errors in some places.
    pub fn has_read_only_common_characters(&self) -> bool {
        let (mut tabs, mut is_common) = (0, true);
        let read = &self.text[..self.at];
        // Without an early exit, so that it is vectorized.
        let is_unusual = |any, &byte: &u8| any | (!(b' '..=b'~').contains(&byte) & (byte != b'\n'));
        for (number, chunk) in read.as_bytes().chunks(128).enumerate() {
            if chunk.iter().fold(false, is_unusual) {
                let starts = (0..chunk.len()).filter_map(|at| read.get(128 * number + at..)?.chars().next());
                for character in starts {
                    tabs += usize::from(character == '\t');
                    is_common &= !matches!(
                        character,
                        '\0'..'\t' | '\x0b'..' ' | '\x7f'..'\u{a0}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
                    );
                }
            }
        }
        is_common && tabs == self.tabs_in_block_scalars
    }

    fn check_plain_start(&self) -> Option<()> {
        match self.peek() {
            b'-' => !is_blank(self.byte(1)),
            b'.' => !self.rest().starts_with(b"..."),
            b'?' | b':' | b',' | b'[' | b']' | b'{' | b'}' | b'#' | b'&' | b'*' | b'!' | b'|' | b'>' | b'%' | b'@' => {
                false
            }
            first => first != b'`' && first != END,
        }
        .then_some(())
    }

    /// Up to its colon.
    pub fn plain_key(&mut self) -> Option<&'a str> {
        self.check_plain_start()?;
        let length = self.rest().iter().position(|byte| matches!(byte, b':' | b'#' | b'\n'))?;
        Some(self.take(length).trim_end_matches(' '))
    }

    pub fn plain_in_flow(&mut self) -> Option<&'a str> {
        self.check_plain_start().filter(|()| self.peek() != b'-' || self.byte(1).is_ascii_alphanumeric())?;
        let is_end = |&length: &usize| match self.byte(length) {
            b':' => !matches!(self.byte(length + 1), b'/' | b'0'..=b'9' | b'a'..=b'z'),
            byte => b",[]{}#\n".contains(&byte),
        };
        let text = self.take((0..).find(is_end)?).trim_end_matches(' ');
        (self.peek() != b':' || is_blank(self.byte(1))).then_some(text)
    }

    /// A value in a block collection. Goes on to the next content.
    pub fn plain(&mut self, parent: Column) -> Option<Cow<'a, str>> {
        self.check_plain_start()?;
        let mut text = Cow::Borrowed(self.plain_line()?);
        loop {
            let line_feeds = self.skip_blanks();
            if self.peek() == b'#' || self.column() <= parent {
                self.skip_to_content();
                return Some(text);
            }
            let text = owned(&mut text);
            fold(text, line_feeds);
            text.push_str(self.plain_line()?);
        }
    }

    fn plain_line(&mut self) -> Option<&'a str> {
        let (rest, mut length) = (self.rest(), 0);
        loop {
            length += memchr3(b'\n', b':', b'#', &rest[length..]).unwrap_or(rest.len() - length);
            match self.byte(length) {
                b':' if is_blank(self.byte(length + 1)) => return None,
                b':' => length += 1,
                b'#' if !rest[..length].ends_with(b" ") => length += 1,
                _ => return Some(self.take(length).trim_end_matches(' ')),
            }
        }
    }

    pub fn quoted(&mut self, parent: Column) -> Option<Cow<'a, str>> {
        let (quote, mut text) = (self.peek(), Cow::Borrowed(""));
        let escape = if quote == b'"' { b'\\' } else { quote };
        self.at += 1;
        loop {
            let run = self.take(memchr3(quote, escape, b'\n', self.rest())?);
            if self.peek() == b'\n' {
                owned(&mut text).push_str(run.trim_end_matches(' '));
                fold(owned(&mut text), self.next_quoted_line(parent)?);
            } else if self.peek() == quote && !(quote == b'\'' && self.byte(1) == quote) {
                self.at += 1;
                return Some(if text.is_empty() { run.into() } else { (text.into_owned() + run).into() });
            } else {
                owned(&mut text).push_str(run);
                self.at += 1;
                match self.peek() {
                    b'\n' => (self.next_quoted_line(parent)? == 1).then_some(())?,
                    _ if quote == b'\'' => owned(&mut text).push_str(self.take(1)),
                    _ => owned(&mut text).push(self.escaped()?),
                }
            }
        }
    }

    /// Gives the number of line feeds before it.
    fn next_quoted_line(&mut self, parent: Column) -> Option<usize> {
        let line_feeds = self.skip_blanks();
        (self.column() > parent.max(0)).then_some(line_feeds)
    }

    fn escaped(&mut self) -> Option<char> {
        let code = |digits: usize| {
            let digits = self.rest().get(1..=digits)?;
            let code = digits.iter().try_fold(0, |code, &digit| Some(code << 4 | char::from(digit).to_digit(16)?))?;
            Some((char::from_u32(code)?, 1 + digits.len()))
        };
        let (character, length) = match self.peek() {
            same @ (b'"' | b'\\' | b'/' | b' ') => (char::from(same), 1),
            b'n' => ('\n', 1),
            b'r' => ('\r', 1),
            b't' => ('\t', 1),
            b'_' => ('\u{a0}', 1),
            b'x' => code(2)?,
            b'u' => code(4)?,
            b'U' => code(8)?,
            _ => return None,
        };
        self.at += length;
        Some(character)
    }

    /// Goes on to the next content.
    pub fn block_scalar(&mut self, parent: Column) -> Option<String> {
        let is_folded = self.take(1) == ">";
        let given = matches!(self.peek(), b'1'..=b'9').then(|| usize::from(self.take(1).as_bytes()[0] - b'0'));
        let (strips, keeps) = if self.eat(b'-') { (true, false) } else { (false, self.eat(b'+')) };
        self.eat_line_feed().then_some(())?;
        let (parent, mut first) = (usize::try_from(parent).ok()?, self.clone());
        first.skip_blanks();
        let indent = given.map_or(first.at - first.line_start, |given| parent + given);
        if indent <= parent || first.column() < indent.cast_signed() || first.peek() == b'\t' {
            return None;
        }
        let (mut text, mut line_feeds, mut may_fold) = (String::with_capacity(FOLDED_CAPACITY), 0, false);
        loop {
            self.skip_spaces();
            let spaces = self.at - self.line_start;
            if spaces <= indent && self.eat_line_feed() {
                line_feeds += 1;
                continue;
            }
            if spaces < indent {
                break;
            }
            self.at = self.line_start + indent;
            let line = self.take(memchr(b'\n', self.rest()).filter(|_| self.line >= first.line)?);
            let is_foldable = is_folded && !line.starts_with([' ', '\t']);
            if may_fold && is_foldable {
                fold(&mut text, line_feeds);
            } else {
                text.extend(repeat_n('\n', line_feeds));
            }
            text.push_str(line);
            self.eat_line_feed();
            (line_feeds, may_fold) = (1, is_foldable);
        }
        if self.rest().is_empty() && self.at > self.line_start {
            return None;
        }
        text.extend(repeat_n('\n', if keeps { line_feeds } else { usize::from(!strips) }));
        self.tabs_in_block_scalars += memchr_iter(b'\t', text.as_bytes()).count();
        self.skip_to_content();
        Some(text)
    }
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\n'
}

fn owned<'t>(text: &'t mut Cow<str>) -> &'t mut String {
    if let Cow::Borrowed(start) = text {
        *text = (String::with_capacity(FOLDED_CAPACITY) + start).into();
    }
    text.to_mut()
}

/// One line break is a space, and of more the first is dropped.
fn fold(text: &mut String, line_feeds: usize) {
    match line_feeds {
        0 | 1 => text.push(' '),
        _ => text.extend(repeat_n('\n', line_feeds - 1)),
    }
}
