//! The handler of `core.cnrm.cloud.google.com`: ServiceMappings, which merge by group and declare their kinds.

use super::config_maps;
use super::diagnostic::{Diagnostic, Report, SourceLocation};
use super::document::Document;
use super::handler::{self, Handler};
use crate::catalog::Catalog;
use crate::catalog::config_reader::Findings;
use crate::catalog::mappings::{self, Mappings, Merger};

pub const HANDLER: Handler = Handler {
    group: mappings::GROUP,
    versions: &[mappings::VERSION],
    kinds: &[mappings::KIND],
    print: handler::as_given,
    config_map: Some(config_maps::CATALOG),
};

#[derive(Default)]
pub struct DeclaredMappings {
    merger: Merger<SourceLocation>,
    conflicts: Vec<Diagnostic>,
}

impl DeclaredMappings {
    /// The mappings, and `catalog` with each of their kinds that it lacks.
    pub fn add_to(self, mut catalog: Catalog, report: &mut Report) -> (Mappings, Catalog) {
        self.conflicts.into_iter().for_each(|conflict| report.error(conflict));
        let (mappings, resources) = self.merger.finish(&catalog, |place, why| report.error(place.says(why)));
        resources.into_iter().for_each(|resource| catalog.insert(resource.into()));
        (mappings, catalog)
    }
}

pub(super) fn read(document: &Document, draft: &mut DeclaredMappings) -> Findings {
    let (declared, mut findings) = mappings::read(document.value, |field| document.place(field));
    // Though the format is another project's, an unknown field is an error, as it is there.
    findings.faults.append(&mut findings.unknown_fields);
    if let Some(declared) = declared {
        let DeclaredMappings { merger, conflicts } = draft;
        merger.add(declared, |place, why| conflicts.push(place.says(why)));
    }
    findings
}
