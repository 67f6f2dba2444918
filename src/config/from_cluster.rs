//! Documents from ConfigMaps. What is given locally wins, and what is needed to reach the ConfigMaps is only local.

use std::collections::HashSet;

use super::config_maps::{FromCluster, ONLY_LOCAL, STORAGE, configuration_holders};
use super::diagnostic::{Report, SourceLocation};
use super::document::{self, Document};
use super::files::File;
use super::handlers::{self, Draft};
use super::storage;
use crate::object::GroupResource;

const STORAGE_KIND: &str = storage::HANDLER.kinds[0];
/// The members of a StorageConfiguration that a ConfigMap may give.
const SHARED_MEMBERS: [&str; 3] = ["overrides", "cohabitation", "storageDisabled"];
const LOCAL_MEMBERS: [&str; 2] = ["clusters", "default"];

fn identity(document: &Document) -> (String, String) {
    (document.kind.to_owned(), document.value["metadata"]["name"].as_str().unwrap_or_default().to_owned())
}

/// What the local files have said.
#[derive(Default)]
pub struct Local {
    documents: HashSet<(String, String)>,
    storage_members: HashSet<&'static str>,
}

impl Local {
    pub fn note(&mut self, document: &Document) {
        if document.kind == STORAGE_KIND {
            self.storage_members.extend(SHARED_MEMBERS.into_iter().filter(|name| !document.value[name].is_null()));
        } else {
            self.documents.insert(identity(document));
        }
    }

    pub fn read_beneath(&self, source: &FromCluster, draft: &mut Draft, report: &mut Report) {
        let file = File::ConfigMap(source.clone());
        if source.config_map == STORAGE && self.storage_members.len() == SHARED_MEMBERS.len() {
            let message = format!("is not read, since a local file gives {}", SHARED_MEMBERS.join(", "));
            return report.warn(SourceLocation::whole(file.name()).says(message));
        }
        let mut apart = Draft::default();
        document::for_each(&file, report, |document, report| {
            let (kind, identity) = (document.kind, identity(document));
            if self.documents.contains(&identity) {
                document.ignore("");
                return report.warn(document.place("").says(format!("skipped, since a local {kind} has this name")));
            }
            match handlers::of_kind(kind).map(|handler| handler.config_map) {
                Some(None) => {
                    report.error(document.place("kind").says(format!("{kind} comes {ONLY_LOCAL}")));
                }
                Some(Some(home)) if home != source.config_map => {
                    report.error(document.place("kind").says(format!("{kind} belongs in the ConfigMap {home}")));
                }
                Some(Some(STORAGE)) => self.read_storage(document, &mut apart, report),
                _ if configuration_holders().contains(&GroupResource::parse(&identity.1)) => {
                    let message = format!("the definition of {} comes {ONLY_LOCAL}", identity.1);
                    report.error(document.place("metadata.name").says(message));
                }
                _ => handlers::dispatch(document, draft, report),
            }
        });
        if let Some(theirs) = apart.storage {
            draft.storage.get_or_insert_default().adopt(theirs, report);
        }
    }

    /// What does not count is taken out before it is read, so that its faults do not count either.
    fn read_storage(&self, document: &Document, draft: &mut Draft, report: &mut Report) {
        let mut value = document.value.clone();
        let only_local = LOCAL_MEMBERS.map(|name| (name, format!("it comes {ONLY_LOCAL}")));
        let given_locally = self.storage_members.iter().map(|&name| (name, "a local file gives it".to_owned()));
        for (name, why) in only_local.into_iter().chain(given_locally) {
            if value.as_object_mut().and_then(|members| members.remove(name)).is_some() {
                document.ignore(name);
                report.warn(document.place(name).says(format!("is ignored, since {why}")));
            }
        }
        let mut document = document.clone();
        document.value = &value;
        handlers::dispatch(&document, draft, report);
    }
}
