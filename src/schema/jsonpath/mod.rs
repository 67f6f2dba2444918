//! JSONPath in Kubernetes' dialect, as printer columns use it. It reads JSON text, and builds no tree.

mod find;
mod parse;
mod segment;
#[cfg(test)]
mod tests;

use segment::JsonPathSegment;

/// An expression without the braces of a template: `.status.conditions[?(@.type=="Ready")].status`.
#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath {
    steps: Vec<JsonPathSegment>,
}

impl JsonPath {
    pub fn parse(text: &str) -> Result<Self, String> {
        parse::steps(text, 0).map(|steps| Self { steps })
    }

    /// The JSON text of the first value found. `None` also where the path does not fit the value, or costs too much.
    pub fn first<'a>(&'a self, json: &'a str) -> Option<&'a str> {
        find::first(&self.steps, json.trim_ascii())
    }

    /// `None` where the path does not fit the value, or costs too much.
    pub fn all<'a>(&'a self, json: &'a str) -> Option<Vec<&'a str>> {
        find::all(&self.steps, json.trim_ascii())
    }
}
