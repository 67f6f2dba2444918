//! The handler of `storage.stowage.dev`: a StorageConfiguration and the flags become routing rules.

mod adopt;
mod check;
mod clusters;
mod credentials;
mod declared;
mod print;
mod read;
mod resolve;
mod sources;
pub(super) mod values;

pub use declared::DeclaredStorage;

use super::config_maps;
use super::document::Document;
use super::handler::{Handler, View};
use crate::catalog::config_reader::{self, Findings};
use crate::object::json::Value;

pub const HANDLER: Handler = Handler {
    group: "storage.stowage.dev",
    versions: &["v1"],
    kinds: &["StorageConfiguration"],
    print: print_document,
    config_map: Some(config_maps::STORAGE),
};

pub(super) fn read_document(document: &Document, draft: &mut Option<DeclaredStorage>) -> Findings {
    let earlier = draft.as_ref().and_then(|declared| declared.place.as_ref());
    let (declared, findings) = config_reader::read(document.value, |root| {
        if let Some(earlier) = earlier {
            root.get("kind")
                .fault_with(format!("there is already a StorageConfiguration at {earlier}"), "merge the two");
        }
        read::configuration(document, root)
    });
    draft.get_or_insert(declared);
    findings
}

fn print_document(view: &View) -> Vec<Value> {
    print::documents(view, &HANDLER)
}
