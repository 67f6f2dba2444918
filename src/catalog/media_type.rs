//! The formats in which Kubernetes stores objects.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MediaType {
    Json,
    Yaml,
    Cbor,
    Protobuf,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a storage media type")]
pub struct UnknownMediaType(String);

impl MediaType {
    pub const ALL: [Self; 4] = [Self::Json, Self::Yaml, Self::Cbor, Self::Protobuf];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Yaml => "application/yaml",
            Self::Cbor => "application/cbor",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }
}

impl FromStr for MediaType {
    type Err = UnknownMediaType;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|media_type| media_type.as_str().eq_ignore_ascii_case(text))
            .ok_or_else(|| UnknownMediaType(text.to_owned()))
    }
}
