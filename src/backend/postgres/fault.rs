//! Why a call failed, by what that says of its write.

use std::error::Error as _;

use tokio_postgres::error::{Severity, SqlState};

use crate::backend::Error;

#[derive(Clone, Debug)]
pub enum Fault {
    /// It was never sent.
    Unsent(String),
    /// The server has said that it rolled the call back.
    Rejected(String),
    Full(String),
    /// It was sent, and no answer tells what became of it.
    Unanswered(String),
    /// It was meant for a history that has ended, and was not applied.
    OtherHistory,
}

impl Fault {
    pub fn unsent(self) -> Self {
        if let Self::Unanswered(why) = self { Self::Unsent(why) } else { self }
    }

    pub fn of_write(self, endpoint: &str) -> Error {
        let describe = |why| format!("{endpoint}: {why}");
        match self {
            Self::Unsent(why) | Self::Rejected(why) => Error::Unavailable(describe(why)),
            Self::Full(why) => Error::Full(describe(why)),
            Self::Unanswered(why) => Error::OutcomeUnknown(describe(why)),
            Self::OtherHistory => Error::Fenced,
        }
    }

    pub fn of_read(self, endpoint: &str) -> Error {
        match self {
            Self::OtherHistory => Error::Restored(format!("{endpoint} was restored or replaced")),
            fault => fault.unsent().of_write(endpoint),
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            return Self::Unanswered(error.source().map_or_else(|| error.to_string(), ToString::to_string));
        };
        // Only the message: the detail of an error may quote a row.
        let why = answer.message().to_owned();
        // A pooler that has lost its server answers in class 08. The others can come after the commit.
        let may_have_committed = ["08", "57P", "58", "XX"].iter().any(|class| answer.code().code().starts_with(class));
        match answer.parsed_severity() {
            _ if *answer.code() == SqlState::DISK_FULL => Self::Full(why),
            Some(Severity::Error) if !may_have_committed => Self::Rejected(why),
            _ => Self::Unanswered(why),
        }
    }
}
