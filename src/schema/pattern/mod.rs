//! Regular expressions in Go's syntax (RE2), matched in time linear in the text.

mod shared;
#[cfg(test)]
mod tests;
mod translate;

use regex::{Regex, RegexBuilder};
pub use shared::Pattern;

const MAX_COMPILED_BYTES: usize = 10 << 20;

pub fn compile(go_syntax: &str) -> Result<Regex, String> {
    RegexBuilder::new(&translate::translate(go_syntax)?.text).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        match error {
            regex::Error::CompiledTooBig(limit) => format!("the expression compiles to more than {limit} bytes"),
            // The lines before the last one quote the translation, which its author has never seen.
            other => other.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned(),
        }
    })
}
