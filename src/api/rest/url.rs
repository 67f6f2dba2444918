//! What the path of a request names.

use percent_encoding::percent_decode_str;

use crate::object::status::excerpt;
use crate::object::{GroupResource, Status};

/// An empty part is not in the path.
pub struct Url {
    pub resource: GroupResource,
    pub version: String,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
    /// It has the older form of a watch, `/watch/` before the resource.
    pub is_watch: bool,
}

impl Url {
    /// `None` for a path that is not below a group and version.
    pub fn parse(path: &str) -> Result<Option<Self>, Status> {
        let not_found = || Status::unknown_resource(format_args!("nothing is served at {}", excerpt(path, 300)));
        let parts = path.trim_matches('/').splitn(10, '/').map(|part| percent_decode_str(part).decode_utf8());
        let parts = parts.collect::<Result<Vec<_>, _>>().map_err(|_| not_found())?;
        let parts: Vec<&str> = parts.iter().map(|part| &**part).collect();
        let (group, version, rest) = match parts[..] {
            ["api", version, ref rest @ ..] if !rest.is_empty() => ("", version, rest),
            ["apis", group, version, ref rest @ ..] if !rest.is_empty() => (group, version, rest),
            _ => return Ok(None),
        };
        let (is_watch, rest) = match rest {
            ["watch", rest @ ..] if !rest.is_empty() => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] if group.is_empty() => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        // An empty name must not make a request one for the whole collection, nor a dot one for another group.
        if parts.contains(&"") || path.ends_with("//") || rest.len() > 3 || rest[0].contains('.') {
            return Err(not_found());
        }
        let [name, subresource] = [1, 2].map(|at| rest.get(at).copied().unwrap_or_default().to_owned());
        let (resource, version) = (GroupResource::new(group, rest[0]), version.to_owned());
        Ok(Some(Self { resource, version, namespace: namespace.to_owned(), name, subresource, is_watch }))
    }
}
