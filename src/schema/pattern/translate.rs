//! Go's syntax to that of the `regex` crate. The two read much of the same text differently (`\d`, `\<`, `[a&&b]`,
//! `x{`), so nothing is passed through unread.

use std::fmt::Write;

const MAX_REPEAT: usize = 1000;
const MAX_NESTING: usize = 60;
const MAX_SOURCE_BYTES: usize = 64 << 10;
const POSIX_CLASSES: &[&str] = &[
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "word",
    "xdigit",
];

pub struct Translation {
    pub text: String,
    /// The number of characters and classes, with counted repetitions written out.
    pub size: usize,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    size: usize,
    /// The greatest product of nested repetition counts.
    repeats: usize,
}

const ONE: Extent = Extent { size: 1, repeats: 1 };

pub fn translate(source: &str) -> Result<Translation, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("the expression is longer than {MAX_SOURCE_BYTES} bytes"));
    }
    let mut translator = Translator { rest: source, out: String::new() };
    let size = translator.alternatives(0)?.size;
    if translator.rest.is_empty() { Ok(Translation { text: translator.out, size }) } else { Err("unexpected )".into()) }
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Translator<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Takes the text up to `end`, and `end`.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn literal(&mut self, character: char) {
        if character.is_ascii_alphanumeric() {
            self.out.push(character);
        } else {
            let _ = write!(self.out, "\\x{{{:x}}}", u32::from(character));
        }
    }

    /// Reads up to a closing parenthesis or the end.
    fn alternatives(&mut self, depth: usize) -> Result<Extent, String> {
        let mut whole = Extent::default();
        let mut operand: Option<Extent> = None;
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if let Some(count) = self.repetition()? {
                let Extent { size, repeats } = operand.take().ok_or("a repetition has nothing to repeat")?;
                if repeats * count > MAX_REPEAT {
                    return Err(format!("a repetition counts to more than {MAX_REPEAT}"));
                }
                whole = Extent { size: whole.size + size * (count - 1), repeats: whole.repeats.max(repeats * count) };
            } else if self.eat("\\Q") {
                let quoted = self.until("\\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                for character in quoted.chars() {
                    self.literal(character);
                    whole.size += 1;
                    operand = Some(ONE);
                }
            } else {
                operand = self.term(depth)?;
                let added = operand.unwrap_or_default();
                whole = Extent { size: whole.size + added.size, repeats: whole.repeats.max(added.repeats) };
            }
        }
        Ok(Extent { repeats: whole.repeats.max(1), ..whole })
    }

    /// How many copies of its operand the next repetition needs, if one is next.
    fn repetition(&mut self) -> Result<Option<usize>, String> {
        let (length, least, most) = match self.rest.as_bytes().first() {
            Some(b'*' | b'+' | b'?') => (1, 1, 1),
            Some(b'{') => match counts(self.rest) {
                Some(counts) => counts,
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        if least > most {
            return Err("a repetition's counts are in the wrong order".into());
        }
        let (operator, rest) = self.rest.split_at(length + usize::from(self.rest[length..].starts_with('?')));
        self.out.push_str(operator);
        self.rest = rest;
        Ok(Some(most.clamp(1, MAX_REPEAT + 1)))
    }

    /// `None` for what cannot be repeated.
    fn term(&mut self, depth: usize) -> Result<Option<Extent>, String> {
        for (go, ours) in [("\\A", "\\A"), ("\\z", "\\z"), ("\\b", "(?-u:\\b)"), ("\\B", "(?-u:\\B)")] {
            if self.eat(go) {
                self.out.push_str(ours);
                return Ok(Some(ONE));
            }
        }
        if self.eat("|") {
            self.out.push('|');
            return Ok(None);
        } else if self.eat("(") {
            return self.group(depth + 1);
        } else if self.eat("[") {
            self.class()?;
        } else if self.rest.starts_with(['.', '^', '$']) {
            let operator = self.next();
            self.out.extend(operator);
        } else if !self.escaped_class()? {
            let character = self.character()?;
            self.literal(character);
        }
        Ok(Some(ONE))
    }

    fn group(&mut self, depth: usize) -> Result<Option<Extent>, String> {
        if depth > MAX_NESTING {
            return Err(format!("groups are nested more than {MAX_NESTING} deep"));
        }
        if self.eat("?P<") || self.eat("?<") {
            let is_name =
                |name: &&str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            self.until(">").filter(is_name).ok_or("a group has a bad name; look-behind is not supported")?;
            self.out.push('(');
        } else if self.eat("?") {
            let (flags, rest) = self.rest.split_at(self.rest.find([':', ')']).ok_or("missing closing )")?);
            let (set, cleared) = flags.split_once('-').unwrap_or((flags, ""));
            if flags.ends_with('-') || !set.chars().chain(cleared.chars()).all(|flag| "imsU".contains(flag)) {
                return Err("a group has flags other than i, m, s and U; look-ahead is not supported".into());
            }
            let mut flags: String =
                "imsU".chars().filter(|&flag| set.contains(flag) && !cleared.contains(flag)).collect();
            flags.extend("-imsU".chars().filter(|&flag| cleared.contains(flag) || flag == '-' && !cleared.is_empty()));
            self.rest = &rest[1..];
            if rest.starts_with(')') {
                if !flags.is_empty() {
                    let _ = write!(self.out, "(?{flags})");
                }
                return Ok(None);
            }
            let _ = write!(self.out, "(?{flags}:");
        } else {
            self.out.push('(');
        }
        let inside = self.alternatives(depth)?;
        self.out.push(')');
        if self.eat(")") { Ok(Some(inside)) } else { Err("missing closing )".into()) }
    }

    fn class(&mut self) -> Result<(), String> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        loop {
            if !self.posix_class()? && !self.escaped_class()? {
                let first = self.character()?;
                self.literal(first);
                if !self.rest.starts_with("-]") && self.eat("-") {
                    let last = self.character()?;
                    if last < first {
                        return Err(format!("the range {first}-{last} runs backwards"));
                    }
                    self.out.push('-');
                    self.literal(last);
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn posix_class(&mut self) -> Result<bool, String> {
        let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) else {
            return Ok(false);
        };
        if !POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)) {
            return Err(format!("[:{name}:] is not a character class"));
        }
        let _ = write!(self.out, "[:{name}:]");
        self.rest = rest;
        Ok(true)
    }

    fn escaped_class(&mut self) -> Result<bool, String> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Ok(false) };
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9".to_owned(),
            b'w' => "0-9A-Za-z_".to_owned(),
            b's' => "\\t\\n\\f\\r ".to_owned(),
            b'p' => String::new(),
            _ => return Ok(false),
        };
        self.rest = &self.rest[2..];
        let members = if members.is_empty() { self.unicode_class().ok_or("\\p needs a class name")? } else { members };
        let _ = write!(self.out, "[{}{members}]", if letter.is_ascii_uppercase() { "^" } else { "" });
        Ok(true)
    }

    fn unicode_class(&mut self) -> Option<String> {
        let name = if self.eat("{") { self.until("}")?.to_owned() } else { self.next()?.to_string() };
        let (letter, name) = name.strip_prefix('^').map_or(('p', name.as_str()), |name| ('P', name));
        name.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_').then(|| format!("\\{letter}{{{name}}}"))
    }

    /// One character, plain or escaped.
    fn character(&mut self) -> Result<char, String> {
        match self.next().ok_or("missing closing ]")? {
            '\\' => {
                let letter = self.next().ok_or("the expression ends in a backslash")?;
                self.escape(letter).ok_or_else(|| format!("\\{letter} is not a valid escape here"))
            }
            plain => Ok(plain),
        }
    }

    fn escape(&mut self, letter: char) -> Option<char> {
        match letter {
            'a' => Some('\x07'),
            'f' => Some('\x0c'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0b'),
            '0'..='7' => {
                let more = self.rest.bytes().take(2).take_while(|b| (b'0'..=b'7').contains(b)).count();
                let (digits, rest) = self.rest.split_at(more);
                self.rest = rest;
                // One digit alone would be a back-reference.
                code_point(&format!("{letter}{digits}"), 8).filter(|_| more > 0 || letter == '0')
            }
            'x' if self.eat("{") => code_point(self.until("}")?, 16),
            'x' => code_point(&String::from_iter([self.next()?, self.next()?]), 16),
            _ => Some(letter).filter(|letter| letter.is_ascii() && !letter.is_ascii_alphanumeric()),
        }
    }
}

/// A surrogate, which no text holds, stands for the character before them all.
fn code_point(digits: &str, radix: u32) -> Option<char> {
    let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    char::from_u32(if (0xd800..0xe000).contains(&code) { 0xd7ff } else { code })
}

/// The length and the counts of `{n}`, `{n,}` or `{n,m}`. Any other brace is a plain character.
fn counts(text: &str) -> Option<(usize, usize, usize)> {
    let inside = &text[1..][..text[1..].find(|c: char| !c.is_ascii_digit() && c != ',')?];
    let number = |digits: &str| {
        let is_number = digits == "0" || !digits.is_empty() && !digits.starts_with('0') && !digits.contains(',');
        is_number.then(|| digits.parse().unwrap_or(usize::MAX))
    };
    let (least, most) = match inside.split_once(',') {
        None => (inside, inside),
        Some((least, "")) => (least, least),
        Some(both) => both,
    };
    text[1 + inside.len()..].starts_with('}').then_some((inside.len() + 2, number(least)?, number(most)?))
}
