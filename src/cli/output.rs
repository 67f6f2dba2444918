//! The one way to standard output and standard error. No character that steers a terminal gets through, and a reader
//! that has gone away is no failure.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use super::{Error, Exit, progress};
use crate::object::yaml::steers_terminal;

/// Text that stays on its line. The escapes are JSON's.
pub fn inline(text: &str) -> Cow<'_, str> {
    escape(text, steers_terminal)
}

/// JSON holds these characters only in strings, so it keeps its value. The YAML writer has escaped them already.
fn lines(text: &str) -> Cow<'_, str> {
    escape(text, |c| c != '\n' && steers_terminal(c))
}

fn escape(text: &str, is_unsafe: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_unsafe) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        match c {
            _ if !is_unsafe(c) => out.push(c),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ => _ = write!(out, "\\u{:04x}", u32::from(c)),
        }
    }
    out.into()
}

/// For a command whose work goes on when nobody reads.
pub fn print(text: &str) -> Result<(), Error> {
    stream(text).or_else(|error| if error.exit == Exit::Unread { Ok(()) } else { Err(error) })
}

/// For a command whose output is its only work: the error of a closed pipe ends it quietly.
pub fn stream(text: &str) -> Result<(), Error> {
    write(&lines(text))
}

/// For values that a script reads. Only on a terminal is anything escaped, and tabs not even there.
pub fn stream_verbatim(text: &str) -> Result<(), Error> {
    let is_on_screen = io::stdout().is_terminal();
    write(&escape(text, |c| is_on_screen && c != '\n' && c != '\t' && steers_terminal(c)))
}

fn write(text: &str) -> Result<(), Error> {
    let mut out = io::stdout().lock();
    let is_on_screen = out.is_terminal();
    let mut write = || out.write_all(text.as_bytes()).and_then(|()| out.flush());
    let written = if is_on_screen { progress::aside(write) } else { write() };
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::silent(Exit::Unread),
        _ => Error::new(format_args!("cannot write the output: {error}")),
    })
}

/// One line on standard error.
pub fn note(text: impl Display) {
    to_stderr(&inline(&text.to_string()));
}

pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

pub fn complain(error: &Error) {
    to_stderr(&format!("stowage: {}", lines(&error.message)));
}

fn to_stderr(text: &str) {
    let _ = progress::aside(|| io::stderr().write_all(format!("{text}\n").as_bytes()));
}

/// The errors that a command goes on after.
#[derive(Default)]
pub struct Failures {
    any: bool,
}

impl Failures {
    pub fn report(&mut self, error: Error) {
        self.any = true;
        complain(&error);
    }

    pub fn any(&self) -> bool {
        self.any
    }

    pub fn verdict(&self) -> Result<(), Error> {
        if self.any { Err(Error::silent(Exit::Reported)) } else { Ok(()) }
    }
}
