//! Regular expressions in Go's syntax (RE2), matched in time linear in the text.

mod shared;
#[cfg(test)]
mod tests;
mod translate;

use regex::{Regex, RegexBuilder};
pub use shared::Pattern;

const SHORT_TEXT_BYTES: usize = 256;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// Holds a Unicode class that is repeated as often as Go allows.
const MAX_DECLARED_BYTES: usize = 64 << 20;

/// Of an expression that an object may have chosen.
pub fn compile(go_syntax: &str) -> Result<Regex, String> {
    compile_within(go_syntax, MAX_COMPILED_BYTES)
}

fn compile_within(go_syntax: &str, bytes: usize) -> Result<Regex, String> {
    RegexBuilder::new(&translate::translate(go_syntax)?.text).size_limit(bytes).build().map_err(|error| {
        match error {
            regex::Error::CompiledTooBig(limit) => format!("the expression compiles to more than {limit} bytes"),
            // The lines before the last one quote the translation, which its author has never seen.
            other => other.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned(),
        }
    })
}

/// The most steps that a search of a long text can take: its length times the expression's, with counted repetitions
/// written out. A short text counts as none, since no expression has many live states on it.
pub fn worst_steps(go_syntax: &str, text: &str) -> usize {
    if text.len() <= SHORT_TEXT_BYTES {
        return 0;
    }
    let size = translate::translate(go_syntax).map_or(0, |translation| translation.size);
    text.len().saturating_mul(size.min(text.len() + go_syntax.len()))
}
