//! How a command fails.

use std::fmt::Display;

/// Why a server could not start, or a command failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(super) message: String,
    pub(super) exit: Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Failure,
    Usage,
    /// A failure whose messages are out already.
    Reported,
    /// Nobody reads the output any more, which is no failure.
    Unread,
}

impl Error {
    pub(super) fn new(why: impl Display) -> Self {
        Self { message: why.to_string(), exit: Exit::Failure }
    }

    pub(super) fn usage(why: impl Display) -> Self {
        Self { message: why.to_string(), exit: Exit::Usage }
    }

    pub(super) fn silent(exit: Exit) -> Self {
        Self { message: String::new(), exit }
    }
}
