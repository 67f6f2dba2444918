//! The handler of `catalog.stowage.dev`: each Conversion links two versions that nothing else links.

use std::collections::HashMap;
use std::sync::Arc;

use super::diagnostic::{Report, SourceLocation};
use super::document::Document;
use super::handler::{self, Handler};
use super::{config_maps, encryption_names};
use crate::catalog::config_reader::{self, Fault, Findings, suggest};
use crate::catalog::conversions::{Conversion, End};
use crate::catalog::{Catalog, Lifecycle, Version};
use crate::object::{GroupResource, name};
use crate::routing::Rules;

pub const HANDLER: Handler = Handler {
    group: "catalog.stowage.dev",
    versions: &["v1"],
    kinds: &["Conversion"],
    print: handler::as_given,
    config_map: Some(config_maps::CATALOG),
};

#[derive(Default)]
pub struct DeclaredConversions(Vec<Declaration>);

struct Declaration {
    name: String,
    conversion: Conversion,
    /// Of each field that a later check may find fault with.
    places: HashMap<String, SourceLocation>,
    place: SourceLocation,
}

pub(super) fn read(document: &Document, draft: &mut DeclaredConversions) -> Findings {
    let ((), findings) = config_reader::read(document.value, |root| {
        let field = root.get("metadata").get("name");
        let name = field.required().name(name::check_dns_subdomain);
        let conversion = Conversion::read(root);
        if let Some(earlier) = draft.0.iter().find(|earlier| Some(&*earlier.name) == name) {
            return field.fault(format!("a Conversion of this name is already at {}", earlier.place));
        }
        let Some((name, conversion)) = name.zip(conversion) else { return };
        let moves = root.get("moves").items();
        let ends = ["from", "to"].into_iter().flat_map(|end| {
            let of_moves = moves.iter().map(move |item| item.get(end));
            of_moves.chain(["resource", "version"].map(|member| root.get(end).get(member)))
        });
        let places = ends.map(|field| (field.path().to_owned(), document.place(field.path()))).collect();
        draft.0.push(Declaration { name: name.to_owned(), conversion, places, place: document.place("") });
    });
    findings
}

impl DeclaredConversions {
    /// The built-in ones too, unless a document links their ends in another way.
    pub fn into_conversions(self, catalog: &Catalog, rules: &Rules, report: &mut Report) -> Vec<Arc<Conversion>> {
        let (mut links, mut conversions) = (Links { catalog, groups: Vec::new() }, Vec::new());
        for declaration in self.0 {
            declaration.check(catalog, rules, report);
            if !links.join(&declaration.conversion) {
                let Conversion { from, to, .. } = &declaration.conversion;
                let message = format!("{from} and {to} are already linked, by other Conversions or by a webhook");
                report.error(declaration.place.says(message).suggesting("keep only one way between them".to_owned()));
            }
            conversions.push(Arc::new(declaration.conversion));
        }
        conversions.extend(Conversion::built_in().filter(|conversion| links.join(conversion)).map(Arc::new));
        conversions
    }
}

impl Declaration {
    fn place_of(&self, field: &str) -> &SourceLocation {
        self.places.get(field).unwrap_or(&self.place)
    }

    fn check(&self, catalog: &Catalog, rules: &Rules, report: &mut Report) {
        let Conversion { from, to, .. } = &self.conversion;
        let versions =
            [("from", from), ("to", to)].map(|(field, end)| self.version(field, end, catalog, rules, report));
        let [Some(from_version), Some(to_version)] = versions else { return };
        for Fault { field, message, suggestion } in self.conversion.faults(from_version, to_version) {
            report.error(self.place_of(&field).says(message).suggesting(suggestion));
        }
        let (from, to) = (&from.resource, &to.resource);
        if !rules.cohabit(from, to) {
            let warning = self.place.says(format!("{from} and {to} do not cohabit, so this has no effect"));
            report.warn(warning.suggesting("put both in one `cohabitation` list".to_owned()));
        }
    }

    fn version<'c>(
        &self,
        field: &str,
        end: &End,
        catalog: &'c Catalog,
        rules: &Rules,
        report: &mut Report,
    ) -> Option<&'c Version> {
        let (name, place) = (&end.resource, self.place_of(&format!("{field}.resource")));
        let Some(resource) = catalog.get(name) else {
            if let Some(meant) = correction(name, catalog, rules) {
                let fault = place.says(format!("{name} does not exist, so this would convert nothing"));
                report.error(fault.suggesting(format!("did you mean {meant:?}?")));
                return None;
            }
            let nearest = catalog.nearest(&name.to_string()).map(|it| format!("the nearest is \"{}\"", it.name));
            report.warn(
                place
                    .says(format!(
                        "{name} is neither built in nor in these files, so this needs a stored CRD or a registration"
                    ))
                    .suggesting(nearest),
            );
            return None;
        };
        if resource.lifecycle == Lifecycle::Passthrough {
            report.error(place.says(format!("{name} is Passthrough, so its objects are never converted")));
        }
        let version = resource.version(&end.version);
        if version.is_none() {
            let known: Vec<&str> = resource.versions.iter().map(|version| version.name.as_str()).collect();
            let error =
                self.place_of(&format!("{field}.version")).says(format!("{name} has no version {:?}", end.version));
            report.error(error.suggesting(suggest(&end.version, &known)));
        }
        version
    }
}

/// What an unknown name was meant to be, if it is a slip. Cohabitants often differ only in their groups.
pub(super) fn correction(name: &GroupResource, catalog: &Catalog, rules: &Rules) -> Option<String> {
    let meant = encryption_names::correction(name, catalog, |_| true)?;
    (!rules.cohabit(name, &GroupResource::parse(&meant))).then_some(meant)
}

/// Which versions can reach each other. A second way between two might give another object than the first.
struct Links<'c> {
    catalog: &'c Catalog,
    groups: Vec<Vec<End>>,
}

impl Links<'_> {
    /// Says whether its ends were apart.
    fn join(&mut self, conversion: &Conversion) -> bool {
        let [from, to] = [&conversion.from, &conversion.to].map(|end| {
            // A webhook links all versions of its resource.
            let has_webhook = self.catalog.get(&end.resource).is_some_and(|resource| resource.webhook.is_some());
            End {
                resource: end.resource.clone(),
                version: if has_webhook { String::new() } else { end.version.clone() },
            }
        });
        let mut group = self.take_group(from);
        let were_apart = !group.contains(&to);
        if were_apart {
            group.append(&mut self.take_group(to));
        }
        self.groups.push(group);
        were_apart
    }

    fn take_group(&mut self, end: End) -> Vec<End> {
        let index = self.groups.iter().position(|group| group.contains(&end));
        index.map_or_else(|| vec![end], |index| self.groups.swap_remove(index))
    }
}
