//! JSONPath in Kubernetes' dialect, as printer columns use it. It reads JSON text, and builds no tree.

mod find;
mod parse;
#[cfg(test)]
mod tests;

/// An expression without the braces of a template: `.status.conditions[?(@.type=="Ready")].status`.
#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath {
    steps: Vec<Step>,
}

/// Maps the values found so far to the next ones.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Member(String),
    /// `.*`
    Children,
    /// `..`
    Descendants,
    Index(i64),
    Slice {
        start: i64,
        end: Option<i64>,
        stride: i64,
    },
    Union(Vec<Vec<Step>>),
    Exists(Vec<Step>),
    Compare {
        left: Vec<Step>,
        operator: String,
        right: Vec<Step>,
    },
    /// As JSON text.
    Literal(String),
    /// Kubernetes parses a bare word, and fails only when it comes to use it.
    Word,
}

impl JsonPath {
    pub fn parse(text: &str) -> Result<Self, String> {
        parse::steps(text, 0).map(|steps| Self { steps })
    }

    /// The JSON text of the first value found. `None` also where the path does not fit the value, or costs too much.
    pub fn first<'a>(&'a self, json: &'a str) -> Option<&'a str> {
        find::first(&self.steps, json.trim_ascii())
    }
}
