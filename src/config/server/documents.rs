//! Reads and prints the documents of the group.

use std::sync::Arc;

use serde_json::json;

use super::configuration::{KIND, ServerConfiguration};
use super::listeners::{Exposure, ListenerApi, ListenerSettings};
use super::policy::{self, Policy};
use super::{LogFormat, policies};
use crate::catalog::Catalog;
use crate::catalog::config_reader::{self, Findings};
use crate::config::diagnostic::{Report, SourceLocation};
use crate::config::document::{self, Document};
use crate::config::handler::{self, Handler, View};
use crate::config::inputs::MemoryFlags;
use crate::config::{Inputs, files};
use crate::object::json::Value;

pub const HANDLER: Handler =
    Handler { group: "server.stowage.dev", versions: &["v1"], kinds: &[KIND, policy::KIND], print, config_map: None };

#[derive(Default)]
pub struct DeclaredServer {
    pub memory: MemoryFlags,
    configuration: Option<(ServerConfiguration, SourceLocation)>,
    off_loopback: Vec<(ListenerSettings, SourceLocation)>,
    policies: policies::DeclaredPolicies,
}

impl DeclaredServer {
    pub fn finish(self, catalog: &Catalog, report: &mut Report) -> (Arc<ServerConfiguration>, Option<Arc<Policy>>) {
        let policy = self.policies.finish(catalog, report).map(Arc::new);
        // Only a warning, since a flag may yet change the listener. The start refuses it otherwise.
        for (listener, place) in self.off_loopback {
            if let Some(Exposure { cause, remedy }) = listener.exposure(policy.is_some()) {
                let warning = place.says(format!("is not on loopback, and {cause}, so it would stop the start"));
                report.warn(warning.suggesting(remedy.to_owned()));
            }
        }
        (Arc::new(self.configuration.map_or_else(|| ServerConfiguration::usual(self.memory), |(it, _)| it)), policy)
    }
}

pub fn read(document: &Document, draft: &mut DeclaredServer) -> Findings {
    let DeclaredServer { memory, configuration, off_loopback, policies } = draft;
    let ((), findings) = config_reader::read(document.value, |root| {
        if document.kind == policy::KIND {
            return policies.read(document, root);
        }
        if let Some((_, earlier)) = configuration {
            root.get("kind").fault_with(format!("there is already a {KIND} at {earlier}"), "merge the two");
        }
        let read = ServerConfiguration::read(root, &|path| document.resolve(path), *memory);
        for (index, listener) in ListenerApi::ALL.iter().flat_map(|api| read.listeners_of(*api).enumerate()) {
            if listener.seems_off_loopback() {
                let place = document.place(&format!("{}[{index}].address", listener.api.member()));
                off_loopback.push((listener.clone(), place));
            }
        }
        configuration.get_or_insert((read, document.place("")));
    });
    findings
}

pub(super) fn print(view: &View) -> Vec<Value> {
    let (given, policies): (Vec<_>, Vec<_>) = handler::as_given(view).into_iter().partition(|it| it["kind"] == KIND);
    let empty = || json!({"apiVersion": format!("{}/{}", HANDLER.group, HANDLER.versions[0]), "kind": KIND});
    let mut document = given.into_iter().next().unwrap_or_else(empty);
    view.snapshot.server.print(&mut document);
    [document].into_iter().chain(policies).collect()
}

impl LogFormat {
    /// Looks at nothing else, so that the errors of the rest can be logged in it. Blocks.
    pub fn configured(inputs: &Inputs) -> Self {
        let mut found = None;
        for file in inputs.paths.iter().flat_map(|path| files::expand(path, &mut Report::default())) {
            document::for_each_near(KIND, &file, |document| {
                if document.kind == KIND && document.api_version.starts_with(HANDLER.group) {
                    found = found.or(document.value["logging"]["format"].as_str().and_then(|it| Self::parse(it).ok()));
                }
            });
        }
        found.unwrap_or_default()
    }
}
