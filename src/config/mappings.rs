//! The handler of `core.cnrm.cloud.google.com`: ServiceMappings, which merge by group and declare their kinds.

use super::diagnostic::{Diagnostic, Place, Report};
use super::document::Document;
use super::handlers::Handler;
use super::{Draft, from_cluster, view};
use crate::catalog::Catalog;
use crate::catalog::config_reader::Findings;
use crate::catalog::mappings::{self, Mappings, Merger};

pub const HANDLER: Handler = Handler {
    group: mappings::GROUP,
    versions: &[mappings::VERSION],
    kinds: &[mappings::KIND],
    read,
    print: view::as_given,
    config_map: Some(from_cluster::CATALOG),
};

#[derive(Default)]
pub struct Declared {
    merger: Merger<Place>,
    conflicts: Vec<Diagnostic>,
}

impl Declared {
    /// The mappings, and `catalog` with each of their kinds that it lacks.
    pub fn add_to(self, mut catalog: Catalog, report: &mut Report) -> (Mappings, Catalog) {
        self.conflicts.into_iter().for_each(|conflict| report.error(conflict));
        let (mappings, resources) = self.merger.finish(&catalog, |place, why| report.error(place.says(why)));
        resources.into_iter().for_each(|resource| catalog.insert(resource.into()));
        (mappings, catalog)
    }
}

fn read(document: &Document, draft: &mut Draft) -> Findings {
    let (declared, mut findings) = mappings::read(document.value, |field| document.place(field));
    // Though the format is another project's, an unknown field is an error, as it is there.
    findings.faults.append(&mut findings.unknown_fields);
    if let Some(declared) = declared {
        let Declared { merger, conflicts } = &mut draft.mappings;
        merger.add(declared, |place, why| conflicts.push(place.says(why)));
    }
    findings
}
