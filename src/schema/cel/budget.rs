//! The limit on the work of rules, and the ways in which a rule fails to give an answer.

use std::cell::Cell;

pub const STEPS_PER_RULE: usize = 2_000_000;
pub const STEPS_PER_OBJECT: usize = 20_000_000;
const BYTES_PER_STEP: usize = 16;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("no such overload")]
    NoOverload,
    /// Unlike the others, no operator absorbs it.
    #[error("cost limit exceeded")]
    Exhausted,
    #[error("{0}")]
    Other(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::Other(message.into())
    }
}

impl Error {
    /// Quotes the start of a text that may be of any length.
    pub fn about(problem: &str, text: &str) -> Self {
        Self::Other(format!("{problem}: {}", &text[..text.floor_char_boundary(100)]))
    }
}

/// The steps left. Whatever is built is paid for first, so this bounds memory too.
pub struct Budget(Cell<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self::new(STEPS_PER_RULE)
    }
}

impl Budget {
    pub fn new(steps: usize) -> Self {
        Self(Cell::new(steps))
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    pub fn spend(&self, steps: usize) -> Result<()> {
        let left = self.0.get().checked_sub(steps);
        self.0.set(left.unwrap_or(0));
        if left.is_some() { Ok(()) } else { Err(Error::Exhausted) }
    }

    pub fn spend_on_bytes(&self, bytes: usize) -> Result<()> {
        self.spend(bytes / BYTES_PER_STEP)
    }
}
