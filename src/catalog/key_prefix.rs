//! The normal form of the two parts that a resource's keys start with.

/// Each part with a slash before it, so the root is empty.
pub fn prefix(text: &str) -> Result<String, String> {
    let parts = text.split('/').filter(|part| !part.is_empty());
    parts
        .map(|part| match part {
            "." | ".." => Err(format!("{text:?} must not have '.' or '..' as a part")),
            _ if part.contains(|c: char| c.is_control() || c.is_whitespace()) => {
                Err(format!("{text:?} must not hold spaces or control characters"))
            }
            _ => Ok(format!("/{part}")),
        })
        .collect()
}

pub fn resource_prefix(text: &str) -> Result<String, String> {
    prefix(text)?.strip_prefix('/').map(str::to_owned).ok_or_else(|| "must be more than slashes".to_owned())
}
