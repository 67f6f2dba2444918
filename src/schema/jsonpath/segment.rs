//! The parts of a parsed JSONPath.

/// Maps the values found so far to the next ones.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum JsonPathSegment {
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
    Union(Vec<Vec<JsonPathSegment>>),
    Exists(Vec<JsonPathSegment>),
    Compare {
        left: Vec<JsonPathSegment>,
        operator: String,
        right: Vec<JsonPathSegment>,
    },
    /// As JSON text.
    Literal(String),
    /// Kubernetes parses a bare word, and fails only when it comes to use it.
    Word,
}
