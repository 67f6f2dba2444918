//! Gathers the rules of all AuthorizationPolicy documents.

use super::policy::{KIND, Policy, Rule};
use super::policy_lint;
use crate::catalog::Catalog;
use crate::catalog::config_reader::Field;
use crate::config::diagnostic::{Report, SourceLocation};
use crate::config::document::Document;
use crate::object::name;

#[derive(Default)]
pub struct DeclaredPolicies {
    names: Vec<(String, SourceLocation)>,
    rules: Vec<(Rule, SourceLocation)>,
}

impl DeclaredPolicies {
    pub fn read(&mut self, document: &Document, root: &Field) {
        root.expect_members(&["apiVersion", "kind", "metadata", "rules"]);
        let field = root.get("metadata").get("name");
        let name = field.required().name(name::check_dns_subdomain);
        if let Some((_, earlier)) = self.names.iter().find(|(earlier, _)| Some(&**earlier) == name) {
            field.fault(format!("an {KIND} of this name is already at {earlier}"));
        }
        self.names.push((name.unwrap_or_default().to_owned(), document.place("")));
        let items = root.get("rules").required().items();
        self.rules.extend(items.iter().map(|item| (Rule::read(item), document.place(item.path()))));
    }

    pub fn finish(self, catalog: &Catalog, report: &mut Report) -> Option<Policy> {
        self.rules.iter().for_each(|(rule, place)| policy_lint::check(rule, place, catalog, report));
        (!self.names.is_empty()).then(|| Policy(self.rules.into_iter().map(|(rule, _)| rule).collect()))
    }
}
