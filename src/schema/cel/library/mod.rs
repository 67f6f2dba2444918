//! The functions and operators that a rule may call.

mod conversions;
mod definition;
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
pub use lists::{as_index, sort_by};
pub use time::time_zone;

use regex::Regex;

use super::budget::{Budget, Result};
use super::program::Function;
use super::value::Val;
use definition::Library;

static LIBRARIES: [Library; 11] = [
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

pub fn find(name: &str, is_method: bool, arguments: usize) -> Result<Function, String> {
    let mut is_known = false;
    for (index, library) in LIBRARIES.iter().enumerate() {
        for (count, names) in if is_method { library.methods } else { library.functions } {
            match names.iter().find(|known| **known == name) {
                Some(name) if *count == arguments => {
                    let reads_arguments = !matches!(*name, "==" | "!=" | "startsWith" | "endsWith" | "type" | "dyn");
                    return Ok(Function { name, library: index, takes_regex: library.run.is_none(), reads_arguments });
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

pub fn call<'a>(function: &Function, arguments: &[Val<'a>], regex: Option<&Regex>, budget: &Budget) -> Result<Val<'a>> {
    budget.spend(1)?;
    if function.reads_arguments {
        budget.spend_on_bytes(arguments.iter().map(Val::bytes).sum())?;
    }
    match LIBRARIES[function.library].run {
        Some(run) => run(function.name, arguments, budget),
        None => regexes::run(function.name, arguments, regex, budget),
    }
}
