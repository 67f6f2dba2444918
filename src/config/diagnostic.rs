//! What is wrong with a configuration, where, and what to do about it.

use std::fmt;

use crate::routing::Target;

/// A field of a file, a whole file, or a flag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    /// A file's path as it was given, or a flag.
    pub file: String,
    pub line: Option<usize>,
    /// Empty for a whole document.
    pub field: String,
}

impl SourceLocation {
    pub fn whole(file: impl Into<String>) -> Self {
        Self { file: file.into(), line: None, field: String::new() }
    }

    pub fn says(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { place: self.clone(), message: message.into(), suggestion: None, unless_stored: None }
    }
}

/// The file and the line.
impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub place: SourceLocation,
}

/// One error or warning. It prints as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    place: SourceLocation,
    message: String,
    suggestion: Option<String>,
    /// It does not hold if a stored CRD or a registration has such a resource.
    pub unless_stored: Option<Target>,
}

impl Diagnostic {
    pub(super) fn unless_stored(self, target: Target) -> Self {
        Self { unless_stored: Some(target), ..self }
    }

    pub(super) fn suggesting(self, suggestion: impl Into<Option<String>>) -> Self {
        Self { suggestion: suggestion.into(), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.place)?;
        if !self.place.field.is_empty() {
            write!(f, "{}: ", self.place.field.escape_debug())?;
        }
        f.write_str(&self.message)?;
        self.suggestion.as_ref().map_or(Ok(()), |suggestion| write!(f, "; {suggestion}"))
    }
}

/// Every error of a configuration, by file and line.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostics {
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl Diagnostics {
    /// They are not printed with the errors.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.errors.len() {
            1 => f.write_str("the configuration has an error:")?,
            count => write!(f, "the configuration has {count} errors:")?,
        }
        self.errors.iter().try_for_each(|error| write!(f, "\n  {error}"))
    }
}

#[derive(Default)]
pub struct Report {
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl Report {
    pub fn error(&mut self, diagnostic: Diagnostic) {
        self.errors.push(diagnostic);
    }

    pub fn warn(&mut self, diagnostic: Diagnostic) {
        self.warnings.push(diagnostic);
    }

    /// The result and the warnings, unless there is an error. A step that gives no result has reported why.
    pub fn finish<T>(mut self, result: Option<T>) -> Result<(T, Vec<Diagnostic>), Diagnostics> {
        for list in [&mut self.errors, &mut self.warnings] {
            list.sort_by(|a, b| (&a.place.file, a.place.line).cmp(&(&b.place.file, b.place.line)));
            list.dedup();
        }
        match result {
            Some(result) if self.errors.is_empty() => Ok((result, self.warnings)),
            _ => Err(Diagnostics { errors: self.errors, warnings: self.warnings }),
        }
    }
}
