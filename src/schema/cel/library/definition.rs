//! How a library declares its functions.

use crate::schema::cel::budget::{Budget, Result};
use crate::schema::cel::value::Val;

type Run = for<'a> fn(&str, &[Val<'a>], &Budget) -> Result<Val<'a>>;

/// Names, by the number of arguments they take. A method's receiver counts.
pub(super) struct Library {
    pub(super) functions: &'static [(usize, &'static [&'static str])],
    pub(super) methods: &'static [(usize, &'static [&'static str])],
    /// `None` for the functions that are handed a compiled regular expression.
    pub(super) run: Option<Run>,
}
