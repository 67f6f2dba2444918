//! Every method, with the verb that it needs. Under a policy, a method that is missing here is denied to everyone.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost_types::{FileDescriptorSet, MethodDescriptorProto};

use super::DESCRIPTORS;
use super::target::Layout;
use crate::config::server::Verb;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// No audit line.
    Quiet,
    /// It writes, or it takes a copy of everything.
    Audited,
}
use Effect::{Audited, Quiet};

const OURS: &[(&str, Verb, Effect)] = &[
    ("Storage/Create", Verb::Create, Audited),
    ("Storage/Get", Verb::Get, Quiet),
    ("Storage/List", Verb::List, Quiet),
    ("Storage/StreamList", Verb::List, Quiet),
    ("Storage/Watch", Verb::Watch, Quiet),
    ("Storage/RequestBookmark", Verb::Bookmark, Quiet),
    ("Storage/GuaranteedUpdate", Verb::Update, Audited),
    ("Storage/GuaranteedUpdateStream", Verb::Update, Audited),
    ("Storage/Delete", Verb::Delete, Audited),
    ("Storage/DeleteCollection", Verb::DeleteCollection, Audited),
    ("Storage/Stats", Verb::Stats, Quiet),
    ("Catalog/ListResources", Verb::Discover, Quiet),
    ("Catalog/WatchResources", Verb::Discover, Quiet),
    ("Catalog/GetOpenApi", Verb::Discover, Quiet),
    ("Catalog/ListServiceMappings", Verb::Discover, Quiet),
    ("Catalog/ResolveResourceConfig", Verb::Discover, Quiet),
    ("Catalog/RegisterResource", Verb::Register, Audited),
    ("Catalog/UnregisterResource", Verb::Register, Audited),
    ("Catalog/Explain", Verb::Explain, Quiet),
    ("Catalog/ListBackends", Verb::ListBackends, Quiet),
    ("Admin/Compact", Verb::Compact, Audited),
    ("Admin/Rewrite", Verb::Rewrite, Audited),
    ("Admin/Backup", Verb::Backup, Audited),
    ("Admin/Move", Verb::Move, Audited),
];

/// For anyone who can connect. Probes have no identity, and reflection tells only what `proto/` does.
const PUBLIC: &[&str] = &[
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

pub struct Method {
    /// Such as `Storage/Get`.
    pub name: &'static str,
    pub verb: Verb,
    pub is_audited: bool,
    /// Whether it answers with a stream.
    pub is_stream: bool,
    pub layout: Layout,
}

static METHODS: LazyLock<HashMap<&str, Method>> = LazyLock::new(|| {
    let descriptors = FileDescriptorSet::decode(DESCRIPTORS).expect("the descriptors are built in");
    let method = |(name, declared): (String, &MethodDescriptorProto)| {
        let &(name, verb, effect) = OURS.iter().find(|(known, ..)| *known == name)?;
        let (is_stream, layout) = (declared.server_streaming(), Layout::of(declared.input_type(), &descriptors));
        Some((name, Method { name, verb, is_audited: effect == Audited, is_stream, layout }))
    };
    declared(&descriptors).filter_map(method).collect()
});

fn declared(descriptors: &FileDescriptorSet) -> impl Iterator<Item = (String, &MethodDescriptorProto)> {
    let services = descriptors.file.iter().flat_map(|file| &file.service);
    services.flat_map(|service| service.method.iter().map(|it| (format!("{}/{}", service.name(), it.name()), it)))
}

impl Method {
    /// One of stowage's own.
    pub fn at(path: &str) -> Option<&'static Self> {
        METHODS.get(path.strip_prefix("/stowage.v1.")?)
    }

    pub fn is_public(path: &str) -> bool {
        PUBLIC.contains(&path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_has_a_verb() {
        for (name, _) in declared(&FileDescriptorSet::decode(DESCRIPTORS).unwrap()) {
            assert!(Method::at(&format!("/stowage.v1.{name}")).is_some(), "{name} is not in the table");
        }
    }
}
