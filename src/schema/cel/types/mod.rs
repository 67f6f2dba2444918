//! The types that Kubernetes adds to CEL. Their functions are in `library/`.

pub mod cidr;
pub mod named_format;
pub mod semver;
pub mod url;
