//! The functions and operators that a rule may call.

mod conversions;
mod format;
mod lists;
mod network;
mod operators;
mod printf;
mod quantity;
mod regexes;
mod semver;
mod strings;
mod time;
mod url;

pub use conversions::to_text;
pub use format::NamedFormat;
pub use lists::{as_index, sort_by};
pub use network::Cidr;
use regex::Regex;
pub use semver::Semver;
pub use time::time_zone;
pub use url::Url;

use super::budget::{Budget, Result};
use super::value::Val;

type Run = for<'a> fn(&str, &[Val<'a>], &Budget) -> Result<Val<'a>>;

/// Names, by the number of arguments they take. A method's receiver counts.
struct Library {
    functions: &'static [(usize, &'static [&'static str])],
    methods: &'static [(usize, &'static [&'static str])],
    /// `None` for the functions that are handed a compiled regular expression.
    run: Option<Run>,
}

const LIBRARIES: [Library; 11] = [
    operators::LIBRARY,
    conversions::LIBRARY,
    strings::LIBRARY,
    regexes::LIBRARY,
    lists::LIBRARY,
    time::LIBRARY,
    quantity::LIBRARY,
    network::LIBRARY,
    url::LIBRARY,
    semver::LIBRARY,
    format::LIBRARY,
];

#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub name: &'static str,
    run: Option<Run>,
    /// Whether its work grows with each of its strings. The others charge for themselves.
    reads_arguments: bool,
}

pub fn find(name: &str, is_method: bool, arguments: usize) -> Result<Function, String> {
    let mut is_known = false;
    for library in &LIBRARIES {
        for (count, names) in if is_method { library.methods } else { library.functions } {
            match names.iter().find(|known| **known == name) {
                Some(name) if *count == arguments => {
                    let reads_arguments = !matches!(*name, "==" | "!=" | "startsWith" | "endsWith" | "type" | "dyn");
                    return Ok(Function { name, run: library.run, reads_arguments });
                }
                found => is_known |= found.is_some(),
            }
        }
    }
    Err(match is_known {
        true => format!("wrong number of arguments for '{name}'"),
        false => format!("unknown {} '{name}'", if is_method { "method" } else { "function" }),
    })
}

impl Function {
    pub fn takes_regex(&self) -> bool {
        self.run.is_none()
    }

    pub fn call<'a>(&self, arguments: &[Val<'a>], regex: Option<&Regex>, budget: &Budget) -> Result<Val<'a>> {
        budget.spend(1)?;
        if self.reads_arguments {
            budget.spend_on_bytes(arguments.iter().map(Val::bytes).sum())?;
        }
        match self.run {
            Some(run) => run(self.name, arguments, budget),
            None => regexes::run(self.name, arguments, regex, budget),
        }
    }
}
