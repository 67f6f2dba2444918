//! A place in an object, kept on the stack. It becomes text only when there is something to report.

use std::fmt::{self, Display};

#[derive(Clone, Copy)]
pub enum Path<'a> {
    Root,
    Member(&'a Path<'a>, &'a str),
    /// A member that `additionalProperties` describes. Some checks write it in brackets, and some after a dot.
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    /// With every member after a dot.
    pub fn dotted(&self) -> String {
        match *self {
            Self::Root => String::new(),
            Self::Member(Path::Root, name) | Self::Key(Path::Root, name) => name.to_owned(),
            Self::Member(parent, name) | Self::Key(parent, name) => parent.dotted() + "." + name,
            Self::Index(parent, index) => format!("{}[{index}]", parent.dotted()),
        }
    }
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Root => Ok(()),
            Self::Member(Path::Root, name) => f.write_str(name),
            Self::Member(parent, name) => write!(f, "{parent}.{name}"),
            Self::Key(parent, name) => write!(f, "{parent}[{name}]"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
