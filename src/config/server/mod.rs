//! The handler of `server.stowage.dev`: how the server runs, and who may do what. Only local files can say either.

mod identities;
mod limits;
mod listeners;
mod operations;
mod policy;
mod slips;
mod verbs;

use std::sync::Arc;

pub use identities::Identity;
pub use listeners::{DEFAULT_ADDRESS, Exposure, ListenAddress, ListenerSettings, Mesh, TlsFiles};
pub use operations::{LogFormat, Operations, Shutdown, Tracing};
pub use policy::{Permission, Policy};
use serde_json::json;
pub use verbs::{Reach, Verb};

use super::Draft;
use super::diagnostic::{Place, Report};
use super::document::Document;
use super::handlers::Handler;
use super::view::{self, View};
use crate::catalog::Catalog;
use crate::catalog::config_reader::{self, Field, Findings};
use crate::object::Limits;
use crate::object::json::Value;

pub(super) const HANDLER: Handler = Handler {
    group: "server.stowage.dev",
    versions: &["v1"],
    kinds: &[KIND, policy::KIND],
    read,
    print,
    config_map: None,
};

const KIND: &str = "ServerConfiguration";

const MEMBERS: &[&str] = &[
    "apiVersion",
    "kind",
    // Tools such as kustomize need it.
    "metadata",
    "listeners",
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
    /// Never empty.
    pub listeners: Vec<ListenerSettings>,
    pub admin_address: Option<ListenAddress>,
    /// `None` leaves it to whether there is a policy.
    pub audits_writes: Option<bool>,
    pub operations: Operations,
    pub limits: Limits,
}

impl ServerConfiguration {
    /// Each section has a default for what is left out.
    fn read(root: &Field, resolve: listeners::Resolve) -> Self {
        root.expect_members(MEMBERS);
        let (admin, audit) = (root.get("admin"), root.get("audit"));
        admin.expect_members(&["address"]);
        audit.expect_members(&["writes"]);
        Self {
            listeners: listeners::read(&root.get("listeners"), resolve),
            admin_address: listeners::address(&admin.get("address")),
            audits_writes: Some(audit.get("writes")).filter(Field::is_given).map(|field| field.flag()),
            operations: Operations::read(root),
            limits: limits::read(&root.get("limits")),
        }
    }

    /// Writes the effective sections over the given ones.
    fn print(&self, document: &mut Value) {
        document["listeners"] = self.listeners.iter().map(ListenerSettings::to_json).collect();
        self.operations.print(document);
        document["limits"] = limits::print(&self.limits);
    }
}

impl Default for ServerConfiguration {
    fn default() -> Self {
        config_reader::read(&Value::Null, |root| Self::read(root, &|path| Ok(path.into()))).0
    }
}

#[derive(Default)]
pub(super) struct Declared {
    configuration: Option<(ServerConfiguration, Place)>,
    off_loopback: Vec<(ListenerSettings, Place)>,
    policies: policy::Declared,
}

impl Declared {
    pub fn finish(self, catalog: &Catalog, report: &mut Report) -> (Arc<ServerConfiguration>, Option<Arc<Policy>>) {
        let policy = self.policies.finish(catalog, report).map(Arc::new);
        // Only a warning, since a flag may yet change the listener. The start refuses it otherwise.
        for (listener, place) in self.off_loopback {
            if let Some(Exposure { cause, remedy }) = listener.exposure(policy.is_some()) {
                let warning = place.says(format!("is not on loopback, and {cause}, so it would stop the start"));
                report.warn(warning.suggesting(remedy.to_owned()));
            }
        }
        (Arc::new(self.configuration.map(|(it, _)| it).unwrap_or_default()), policy)
    }
}

fn read(document: &Document, draft: &mut Draft) -> Findings {
    let Declared { configuration, off_loopback, policies } = &mut draft.server;
    let ((), findings) = config_reader::read(document.value, |root| {
        if document.kind == policy::KIND {
            return policies.read(document, root);
        }
        if let Some((_, earlier)) = configuration {
            root.get("kind").fault_with(format!("there is already a {KIND} at {earlier}"), "merge the two");
        }
        let read = ServerConfiguration::read(root, &|path| document.resolve(path));
        let open = read.listeners.iter().enumerate().filter(|(_, listener)| listener.seems_off_loopback());
        off_loopback
            .extend(open.map(|(index, it)| (it.clone(), document.place(&format!("listeners[{index}].address")))));
        configuration.get_or_insert((read, document.place("")));
    });
    findings
}

fn print(view: &View) -> Vec<Value> {
    let (given, policies): (Vec<_>, Vec<_>) = view::as_given(view).into_iter().partition(|it| it["kind"] == KIND);
    let empty = || json!({"apiVersion": format!("{}/{}", HANDLER.group, HANDLER.versions[0]), "kind": KIND});
    let mut document = given.into_iter().next().unwrap_or_else(empty);
    view.snapshot.server.print(&mut document);
    [document].into_iter().chain(policies).collect()
}
