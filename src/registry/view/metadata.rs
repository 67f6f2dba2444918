//! The text of a `meta.k8s.io/v1` PartialObjectMetadata.

use crate::object::Object;
use crate::object::json::scan;

pub(super) const META_API_VERSION: &str = "meta.k8s.io/v1";

/// The pieces of a PartialObjectMetadata's text.
pub(super) fn partial_metadata(object: &Object) -> [&str; 3] {
    let metadata = scan::at(object.json(), &["metadata"]).filter(|text| text.starts_with('{')).unwrap_or("{}");
    [r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#, metadata, "}"]
}
