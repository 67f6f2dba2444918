//! A string format that a rule can name.

use crate::object::name::Fault;
use crate::schema::cel::budget::Result;

pub struct NamedFormat {
    pub name: &'static str,
    pub check: fn(&str) -> Result<(), Fault>,
}
