//! AuthorizationPolicy: rules that allow verbs to identities. Rules only add, so losing one never allows more.

use super::identities::{Identity, IdentityPattern};
use super::verbs::{Reach, Verb};
use crate::catalog::config_reader::{Field, suggest};
use crate::object::name;

pub const KIND: &str = "AuthorizationPolicy";
pub(super) const ANY: &str = "*";

/// The rules of all documents.
#[derive(Debug, PartialEq)]
pub struct Policy(pub(super) Vec<Rule>);

/// One thing that a call needs. An empty namespace is all of them, or none.
#[derive(Clone, Copy, Debug)]
pub struct Permission<'a> {
    pub verb: Verb,
    pub group: &'a str,
    pub plural: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
}

#[derive(Debug, PartialEq)]
pub(super) struct Rule {
    identities: Vec<IdentityPattern>,
    verbs: Vec<Verb>,
    pub resources: Vec<ResourcePattern>,
    pub namespaces: Vec<String>,
}

/// Each part may be `*`.
#[derive(Debug, PartialEq)]
pub(super) struct ResourcePattern {
    pub plural: String,
    pub group: String,
    pub subresource: String,
}

fn covers(pattern: &str, text: &str) -> bool {
    pattern == ANY || pattern == text
}

impl Policy {
    pub fn allows(&self, identity: &Identity, wanted: &Permission) -> bool {
        self.rules_for(identity, wanted.verb).any(|rule| match wanted.verb.reach() {
            Reach::Server => true,
            Reach::Resource => rule.has_resource(wanted) && rule.has_namespace(ANY),
            Reach::Namespace => rule.has_resource(wanted) && rule.has_namespace(wanted.namespace),
        })
    }

    /// Whether the identity may do anything at all.
    pub fn knows(&self, identity: &Identity) -> bool {
        self.0.iter().any(|rule| rule.is_for(identity))
    }

    /// Whether the identity has the verb on anything.
    pub fn grants(&self, identity: &Identity, verb: Verb) -> bool {
        self.rules_for(identity, verb).next().is_some()
    }

    fn rules_for(&self, identity: &Identity, verb: Verb) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(move |rule| rule.verbs.contains(&verb) && rule.is_for(identity))
    }
}

impl Rule {
    fn is_for(&self, identity: &Identity) -> bool {
        self.identities.iter().any(|pattern| pattern.matches(identity))
    }

    fn has_resource(&self, wanted: &Permission) -> bool {
        self.resources.iter().any(|it| {
            covers(&it.plural, wanted.plural)
                && covers(&it.group, wanted.group)
                && covers(&it.subresource, wanted.subresource)
        })
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|pattern| covers(pattern, namespace))
    }

    pub(super) fn read(field: &Field) -> Self {
        field.expect_members(&["identities", "verbs", "resources", "namespaces"]);
        let (verbs, resources, namespaces) = (field.get("verbs"), field.get("resources"), field.get("namespaces"));
        let mut rule = Self {
            identities: list(&field.get("identities"), IdentityPattern::parse),
            verbs: Vec::new(),
            resources: Vec::new(),
            namespaces: Vec::new(),
        };
        let named = list(&verbs, verb);
        let needs_resources = named.iter().any(|verb| verb.is_none_or(|verb| verb.reach() != Reach::Server));
        // Namespaces have no default, so that a file that is cut short cannot allow more than the whole one.
        if needs_resources || resources.is_given() || namespaces.is_given() {
            (rule.resources, rule.namespaces) =
                (list(&resources, ResourcePattern::parse), list(&namespaces, namespace));
        }
        let is_everywhere = rule.has_namespace(ANY);
        let has_everything = rule.resources.iter().any(|it| [&it.plural, &it.group, &it.subresource] == [ANY; 3]);
        // etcd's API goes round validation and encryption, so no rule that was written for objects may open it.
        let is_implied =
            |verb: &Verb| verb.reach() != Reach::Server || (is_everywhere && has_everything && *verb != Verb::Etcd);
        for verb in named {
            match verb {
                None => rule.verbs.extend(Verb::ALL.iter().copied().filter(is_implied)),
                Some(verb) if verb.reach() == Reach::Resource && !is_everywhere => verbs.fault_with(
                    format!("{} acts on all namespaces", verb.as_str()),
                    r#"give it a rule with namespaces: ["*"]"#,
                ),
                Some(verb) => rule.verbs.push(verb),
            }
        }
        rule
    }
}

fn list<T>(field: &Field, parse: fn(&str) -> Result<T, String>) -> Vec<T> {
    field.required_items().iter().filter_map(|item| item.required().parsed(parse)).collect()
}

/// `None` for all.
fn verb(text: &str) -> Result<Option<Verb>, String> {
    match Verb::ALL.iter().find(|verb| verb.as_str() == text) {
        None if text != ANY => {
            let known: Vec<&str> = Verb::ALL.iter().map(|verb| verb.as_str()).chain([ANY]).collect();
            Err(format!("{text:?} is not a verb; {}", suggest(text, &known)))
        }
        found => Ok(found.copied()),
    }
}

fn namespace(text: &str) -> Result<String, String> {
    match text != ANY && text.contains(['*', '/']) {
        true => Err(format!("{text:?} is not a namespace; write a whole name, or \"*\" for all")),
        false => Ok(text.to_owned()),
    }
}

impl ResourcePattern {
    fn parse(text: &str) -> Result<Self, String> {
        let (resource, subresource) = text.split_once('/').map_or((text, None), |(it, below)| (it, Some(below)));
        let (plural, group) = resource.split_once('.').unwrap_or((resource, if resource == ANY { ANY } else { "" }));
        let is_part = |part: &str| part == ANY || name::check_dns_subdomain(part).is_ok();
        let is_sound = is_part(plural) && (group.is_empty() || is_part(group)) && subresource.is_none_or(is_part);
        if !is_sound || (group == ANY && plural != ANY) {
            return Err(format!(
                "{text:?} is not a resource; write <plural>.<group>, \"*.<group>\" or \"*\", in lower case, and \
                 optionally /<subresource>"
            ));
        }
        let subresource = subresource.unwrap_or(if plural == ANY { ANY } else { "" });
        Ok(Self { plural: plural.to_owned(), group: group.to_owned(), subresource: subresource.to_owned() })
    }
}
