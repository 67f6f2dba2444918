//! What is wrong, and where. The path grows at the front on the way out, so success builds none.

use std::borrow::Cow;

use crate::catalog::builtin::messages::{Field, Shape};
use crate::object::status::excerpt;

#[derive(Debug)]
pub struct Fault {
    path: String,
    why: Cow<'static, str>,
}

impl Fault {
    pub fn new(why: impl Into<Cow<'static, str>>) -> Self {
        Self { path: String::new(), why: why.into() }
    }

    pub fn in_field(self, field: &Field) -> Self {
        if field.shape == Shape::Inline { self } else { self.in_member(field.name) }
    }

    pub fn in_member(self, name: &str) -> Self {
        Self { path: format!(".{}{}", excerpt(name, 256), self.path), ..self }
    }

    pub fn in_item(self, index: usize) -> Self {
        Self { path: format!("[{index}]{}", self.path), ..self }
    }

    pub fn in_entry(self, key: &str) -> Self {
        Self { path: format!("[{}]{}", excerpt(key, 256), self.path), ..self }
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        match fault.path.strip_prefix('.') {
            Some(path) => format!("{path}: {}", fault.why),
            None => fault.why.into_owned(),
        }
    }
}
