//! Why a text is not YAML.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}

impl Error {
    pub(super) fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    /// The likely cause. `text` starts after so many lines.
    pub fn hint(&self, text: &str, lines_before: usize) -> Option<&'static str> {
        // The parser may notice only on the next line.
        let line = |back: usize| text.lines().nth(self.line.checked_sub(lines_before + back)?);
        [1, 2].into_iter().find_map(|back| syntax_hint(line(back)?))
    }
}

fn syntax_hint(line: &str) -> Option<&'static str> {
    Some(if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if line.contains('\u{a0}') {
        "this line or the one before has a no-break space (U+00A0); type a plain one"
    } else if line.starts_with("```") {
        "remove the Markdown fence around the text"
    } else if line.contains(" *.") {
        "put a value that starts with `*` in quotes"
    } else if line.contains("{{") {
        "if this is a template, render it first"
    } else {
        return None;
    })
}
