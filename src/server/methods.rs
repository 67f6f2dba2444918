//! What an API tells the layers about its methods.

use std::collections::{BTreeSet, HashMap};

use bytes::Buf;

use super::target::{Layout, ObjectName};
use crate::config::server::Verb;

/// For anyone who can connect. Probes have no identity, and reflection tells only what `proto/` does.
const PUBLIC: &[&str] = &[
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/List",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

pub fn is_public(path: &str) -> bool {
    PUBLIC.contains(&path)
}

pub struct Method {
    /// Such as `Storage/Get`.
    pub name: &'static str,
    pub verb: Verb,
    /// The `verb` label of its metrics.
    pub metric_verb: &'static str,
    pub is_audited: bool,
    /// Whether it answers with a stream.
    pub is_stream: bool,
    /// Whether its caller sends a stream, and so may rightly be silent.
    pub is_conversation: bool,
    /// It lasts as long as its caller likes, so its duration says nothing.
    pub is_endless: bool,
    /// `None` if only the handler can tell what a request is about. The verb must then be one of the whole server.
    pub layout: Option<Layout>,
    /// For a request that may leave its namespace or its name to the object in it.
    pub decode_name: Option<fn(&mut dyn Buf) -> Option<ObjectName>>,
}

/// Under a policy, a method that is neither here nor public is denied to everyone.
pub struct Api {
    /// An encoded `FileDescriptorSet`, for reflection.
    pub(super) descriptors: &'static [u8],
    methods: HashMap<String, Method>,
}

impl Api {
    /// Each method comes with its path, which is `/package.Service/Method`.
    pub fn new(descriptors: &'static [u8], methods: impl Iterator<Item = (String, Method)>) -> Self {
        Self { descriptors, methods: methods.collect() }
    }

    pub fn method(&self, path: &str) -> Option<&Method> {
        self.methods.get(path)
    }

    /// One for each method.
    pub(super) fn services(&self) -> impl Iterator<Item = &str> {
        self.methods.keys().filter_map(|path| path.split('/').nth(1))
    }

    pub(super) fn metric_verbs(&self) -> impl Iterator<Item = &'static str> {
        self.methods.values().map(|method| method.metric_verb).collect::<BTreeSet<_>>().into_iter()
    }
}
