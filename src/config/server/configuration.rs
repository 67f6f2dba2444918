//! ServerConfiguration: how the server runs.

use super::limits;
use super::listeners::{self, ListenAddress, ListenerApi, ListenerSettings};
use super::operations::Operations;
use crate::catalog::config_reader::{self, Field};
use crate::config::inputs::MemoryFlags;
use crate::object::Limits;
use crate::object::json::Value;

pub(super) const KIND: &str = "ServerConfiguration";

const MEMBERS: &[&str] = &[
    "apiVersion",
    "kind",
    // Tools such as kustomize need it.
    "metadata",
    "listeners",
    "etcdListeners",
    "httpListeners",
    "admin",
    "audit",
    "logging",
    "tracing",
    "shutdown",
    "limits",
];

/// Read at the start of a server. Only `audits_writes` follows a reload.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerConfiguration {
    /// Of every API. At least one is of stowage's own.
    pub listeners: Vec<ListenerSettings>,
    pub admin_address: Option<ListenAddress>,
    /// `None` leaves it to whether there is a policy.
    pub audits_writes: Option<bool>,
    pub operations: Operations,
    pub limits: Limits,
}

impl ServerConfiguration {
    /// Each section has a default for what is left out.
    pub(super) fn read(root: &Field, resolve: listeners::Resolve, memory: MemoryFlags) -> Self {
        root.expect_members(MEMBERS);
        let (admin, audit) = (root.get("admin"), root.get("audit"));
        admin.expect_members(&["address"]);
        audit.expect_members(&["writes"]);
        Self {
            listeners: ListenerApi::ALL.iter().flat_map(|api| listeners::read(*api, root, resolve)).collect(),
            admin_address: listeners::address(&admin.get("address")),
            audits_writes: Some(audit.get("writes")).filter(Field::is_given).map(|field| field.flag()),
            operations: Operations::read(root),
            limits: limits::read(&root.get("limits"), memory),
        }
    }

    /// What holds where there is no such document.
    pub(super) fn usual(memory: MemoryFlags) -> Self {
        config_reader::read(&Value::Null, |root| Self::read(root, &|path| Ok(path.into()), memory)).0
    }

    pub fn listeners_of(&self, api: ListenerApi) -> impl Iterator<Item = &ListenerSettings> {
        self.listeners.iter().filter(move |listener| listener.api == api)
    }

    /// Writes the effective sections over the given ones.
    pub(super) fn print(&self, document: &mut Value) {
        for api in ListenerApi::ALL.into_iter().filter(|api| self.listeners_of(*api).next().is_some()) {
            document[api.member()] = self.listeners_of(api).map(ListenerSettings::to_json).collect();
        }
        self.operations.print(document);
        document["limits"] = limits::print(&self.limits);
    }
}
