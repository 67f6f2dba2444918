//! Every method, with the verb that it needs. Under a policy, a method that is missing here is denied to everyone.

use std::sync::LazyLock;

use bytes::Buf;
use prost::Message;
use prost_types::{FileDescriptorSet, MethodDescriptorProto};

use super::documents;
use super::proto::{CreateRequest, Document};
use crate::config::server::Verb;
use crate::object::json::scan;
use crate::server::target::{Layout, ObjectName};
use crate::server::{Api, Method};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stowage.binpb"));
const NAMING: [&str; 2] = ["namespace", "name"];
/// A tree that is built only to name an object counts toward no buffer.
const MAX_UNCOUNTED_TREE_BYTES: usize = 16 << 20;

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
    ("Catalog/GetDiscovery", Verb::Discover, Quiet),
    ("Catalog/ListListeners", Verb::Discover, Quiet),
    ("Catalog/ListServiceMappings", Verb::Discover, Quiet),
    ("Catalog/ResolveResourceConfig", Verb::Discover, Quiet),
    ("Catalog/RegisterResource", Verb::Register, Audited),
    ("Catalog/UnregisterResource", Verb::Register, Audited),
    ("Catalog/Explain", Verb::Explain, Quiet),
    ("Catalog/ListBackends", Verb::ListBackends, Quiet),
    ("Admin/Compact", Verb::Compact, Audited),
    ("Admin/CompactCluster", Verb::Compact, Audited),
    ("Admin/Usage", Verb::Top, Quiet),
    ("Admin/History", Verb::List, Quiet),
    ("Admin/Undelete", Verb::Undelete, Audited),
    ("Admin/Rewrite", Verb::Rewrite, Audited),
    ("Admin/Backup", Verb::Backup, Audited),
    ("Admin/Move", Verb::Move, Audited),
    ("Admin/ListPlacements", Verb::Explain, Quiet),
    ("Admin/SettlePlacement", Verb::Move, Audited),
];

pub static API: LazyLock<Api> = LazyLock::new(|| {
    let descriptors = FileDescriptorSet::decode(DESCRIPTORS).expect("the descriptors are built in");
    let method = |(name, declared): (String, &MethodDescriptorProto)| {
        let &(name, verb, effect) = OURS.iter().find(|(known, ..)| *known == name)?;
        let method = Method {
            name,
            verb,
            metric_verb: match name.split_once('/') {
                Some(("Catalog", _)) => "catalog",
                Some(("Admin", _)) => "admin",
                _ => verb.as_str(),
            },
            is_audited: effect == Audited,
            is_stream: declared.server_streaming(),
            is_conversation: declared.client_streaming(),
            is_endless: declared.name().starts_with("Watch"),
            layout: Some(Layout::of(declared.input_type(), &descriptors)),
            decode_name: (verb == Verb::Create).then_some(name_of_created),
        };
        Some((format!("/stowage.v1.{name}"), method))
    };
    Api::new(DESCRIPTORS, declared(&descriptors).filter_map(method))
});

fn declared(descriptors: &FileDescriptorSet) -> impl Iterator<Item = (String, &MethodDescriptorProto)> {
    let services = descriptors.file.iter().flat_map(|file| &file.service);
    services.flat_map(|service| service.method.iter().map(|it| (format!("{}/{}", service.name(), it.name()), it)))
}

fn name_of_created(message: &mut dyn Buf) -> Option<ObjectName> {
    let request = CreateRequest::decode(message).ok()?;
    let own = match request.object.as_ref().and_then(Document::as_json) {
        Some(text) => {
            // As in the parser, the last of two members with one name counts.
            let last = |at, name| scan::members(text, at).filter(|member| member.name == name).last();
            let metadata = last(0, "metadata")?.value.start;
            NAMING.map(|name| Some(scan::string(&text[last(metadata, name)?.value])?.into_owned()))
        }
        None if documents::weigh(request.object.as_ref()).tree > MAX_UNCOUNTED_TREE_BYTES => return None,
        None => {
            let object = documents::read(request.object, "object").ok()?.value;
            NAMING.map(|name| object["metadata"][name].as_str().map(str::to_owned))
        }
    };
    let [namespace, name] = own;
    let part = |given: String, own: Option<String>| own.filter(|_| given.is_empty()).unwrap_or(given);
    Some(ObjectName { namespace: part(request.namespace, namespace), name: part(request.name, name) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ApiStatus;

    #[test]
    fn every_method_has_a_verb() {
        for (name, _) in declared(&FileDescriptorSet::decode(DESCRIPTORS).unwrap()) {
            assert!(API.method(&format!("/stowage.v1.{name}")).is_some(), "{name} is not in the table");
        }
    }

    #[test]
    fn the_handwritten_api_status_has_the_fields_of_the_proto() {
        let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
        let message = files.iter().flat_map(|file| &file.message_type).find(|it| it.name() == "ApiStatus").unwrap();
        let mut fields: Vec<_> = message.field.iter().map(|field| (field.number(), field.name())).collect();
        fields.sort_unstable();
        let names = ["reason", "http_code", "json", "outcome_unknown", "unknown_resource", "omitted_causes"];
        assert_eq!(fields, (1..).zip(names).collect::<Vec<_>>(), "change {}", std::any::type_name::<ApiStatus>());
    }
}
