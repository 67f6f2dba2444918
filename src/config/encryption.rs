//! The handler of kube-apiserver's EncryptionConfiguration. A slip can put a secret anywhere in a provider, so no
//! diagnostic repeats text from one.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use serde_json::json;
use zeroize::Zeroizing;

use super::diagnostic::{Located, Report, SourceLocation};
use super::document::Document;
use super::encryption_names;
use super::handler::{Handler, View};
use super::storage::values;
use crate::catalog::config_reader::{self, Field, Findings, near_miss};
use crate::catalog::{Algorithm, Catalog, Key, KmsSettings, Provider, Providers};
use crate::object::GroupResource;
use crate::object::json::Value;
use crate::object::name::{check_dns_label, check_dns_subdomain};
use crate::routing::{Encryption, Rules, Setting, Target};

pub const HANDLER: Handler = Handler {
    group: "apiserver.config.k8s.io",
    versions: &["v1"],
    kinds: &["EncryptionConfiguration", OLD_KIND],
    print,
    config_map: None,
};

/// kube-apiserver still reads the document under this kind, with the apiVersion `v1`.
pub const OLD_KIND: &str = "EncryptionConfig";

/// Stands for a secret in a view. It is not base64, so no release takes it for a key.
const HIDDEN: &str = "<hidden>";
const KMS_TIMEOUT: Duration = Duration::from_secs(3);
const ANY: &str = "*";
const PROVIDERS: [&str; 5] = ["aescbc", "aesgcm", "secretbox", "identity", "kms"];

/// As lenient as Go's.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));

pub struct DeclaredEncryption {
    place: SourceLocation,
    rules: Vec<Rule>,
}

struct Rule {
    /// Its plural, or both its parts, may be `*`.
    pattern: Located<GroupResource>,
    /// Of every entry that lists the pattern.
    providers: Vec<Provider>,
}

pub(super) fn read_document(document: &Document, draft: &mut Option<DeclaredEncryption>) -> Findings {
    let (rules, findings) = config_reader::read(document.value, |root| {
        if let Some(DeclaredEncryption { place, .. }) = &*draft {
            let message = format!("there is already an EncryptionConfiguration at {place}");
            root.get("kind").fault_with(message, "merge the two");
        }
        // Tools such as kustomize need metadata.
        only_members(root, &["apiVersion", "kind", "metadata", "resources"]);
        let mut rules = Vec::new();
        root.get("resources").required_items().iter().for_each(|entry| add_entry(document, entry, &mut rules));
        rules
    });
    draft.get_or_insert(DeclaredEncryption { place: document.place(""), rules });
    // `only_members` has reported the unknown fields, without their names.
    Findings { unknown_fields: Vec::new(), ..findings }
}

/// An unknown field is an error, as in kube-apiserver. Its name is not shown: `{secret:c2Vj}` is one name.
fn only_members(field: &Field, known: &[&str]) {
    field.expect_members(known);
    for name in field.value().as_object().into_iter().flat_map(|members| members.keys()) {
        match near_miss(name, known.iter().copied()) {
            Some(_) if known.contains(&name.as_str()) => {}
            Some(meant) => field.get(name).fault_with("unknown field", format!("did you mean {meant:?}?")),
            None => field.fault_with("has an unknown field", format!("use only: {}", known.join(", "))),
        }
    }
}

fn add_entry(document: &Document, entry: &Field, rules: &mut Vec<Rule>) {
    only_members(entry, &["resources", "providers"]);
    let providers: Vec<Provider> = entry.get("providers").required_items().iter().flat_map(provider).collect();
    let mut earlier = Vec::from_iter(rules.iter().flat_map(|rule| &rule.providers));
    for provider in &providers {
        // The name alone finds a value's plugin.
        if matches!(provider, Provider::Kms(_))
            && earlier.iter().any(|it| *it != provider && it.to_string() == provider.to_string())
        {
            entry.get("providers").fault_with("two kms providers have one name", "give each plugin a name of its own");
        }
        earlier.push(provider);
    }
    let mut listed: Vec<GroupResource> = Vec::new();
    for item in entry.get("resources").required_items() {
        let Some(name) = item.required().parsed(pattern) else { continue };
        let shown = show(&name);
        if listed.contains(&name) {
            item.fault(format!("{shown:?} is already in this list"));
        } else if let Some(other) =
            listed.iter().find(|other| is_wildcard_for(other, &name) || is_wildcard_for(&name, other))
        {
            item.fault_with(format!("{shown:?} overlaps {:?} in the same list", show(other)), "remove one of them");
        } else if let Some(Rule { pattern, .. }) = rules.iter().find(|rule| is_wildcard_for(&rule.pattern.value, &name))
        {
            let message = format!("{shown:?} is masked by the earlier {:?} at {}", show(&pattern.value), pattern.place);
            item.fault_with(message, "list a wildcard once, after all that it covers");
        } else if let Some(earlier) = rules.iter_mut().find(|rule| rule.pattern.value == name) {
            earlier.providers.extend_from_slice(&providers);
        } else {
            rules.push(Rule { pattern: document.locate(&item, name.clone()), providers: providers.clone() });
        }
        listed.push(name);
    }
}

fn pattern(text: &str) -> Result<GroupResource, String> {
    let name = GroupResource::parse(text);
    let fault = match (name.plural.as_str(), name.group.as_str()) {
        _ if text.to_lowercase() != text => "must be in lower case",
        _ if text == ANY => r#"is not a resource; write "*." for the core group, or "*.*" for everything"#,
        _ if ["apiserveripinfo", "serviceipallocations", "servicenodeportallocations"].contains(&text) => {
            "has no API, and cannot be encrypted"
        }
        (_, "events.k8s.io") => r#"cannot name events.k8s.io, whose objects are stored as "events"; list that"#,
        (_, "extensions") => "cannot name the group extensions, which Kubernetes has removed",
        (plural, ANY) if plural != ANY => "cannot name one resource in every group",
        (plural, group)
            if plural != ANY && check_dns_label(plural).is_err()
                || !["", ANY].contains(&group) && check_dns_subdomain(group).is_err() =>
        {
            r#"can never match: write one <plural>.<group>, such as "secrets" or "deployments.apps", or *.<group>"#
        }
        _ => return Ok(name),
    };
    Err(fault.to_owned())
}

fn show(pattern: &GroupResource) -> String {
    if pattern.plural == ANY { format!("*.{}", pattern.group) } else { pattern.to_string() }
}

fn is_wildcard_for(pattern: &GroupResource, name: &GroupResource) -> bool {
    pattern.plural == ANY && (pattern.group == ANY || pattern.group == name.group)
}

fn provider(item: &Field) -> Vec<Provider> {
    only_members(item, &PROVIDERS);
    let given: Vec<&str> = PROVIDERS.into_iter().filter(|name| item.get(name).is_given()).collect();
    let [name] = given[..] else {
        let message = "needs exactly one of aescbc, aesgcm, secretbox, kms and identity";
        item.fault_with(message, "give each its own entry, and write identity as `identity: {}`");
        return Vec::new();
    };
    let field = item.get(name);
    if let Some(algorithm) = Algorithm::ALL.into_iter().find(|algorithm| algorithm.as_str() == name) {
        only_members(&field, &["keys"]);
        return field.get("keys").required_items().iter().filter_map(|item| key(algorithm, item)).collect();
    }
    if name == "kms" {
        return Vec::from_iter(kms(&field).map(Provider::Kms));
    }
    if field.value().as_object().is_none_or(|members| !members.is_empty()) {
        field.fault_with("takes no settings", "write `identity: {}`");
    }
    vec![Provider::Identity]
}

fn kms(field: &Field) -> Option<KmsSettings> {
    only_members(field, &["apiVersion", "name", "endpoint", "timeout", "cachesize"]);
    if field.get("apiVersion").text() != Some("v2") {
        let advice =
            "write `apiVersion: v2` for a v2 plugin, and have kube-apiserver rewrite what a v1 plugin has encrypted";
        field.fault_with("KMS v1 is not supported", advice);
    } else if field.get("cachesize").is_given() {
        field.get("cachesize").fault_with("is not supported in v2", "remove it");
    }
    let name = field.get("name").required().parsed(|name| match name.is_empty() || name.contains(':') {
        true => Err("must not be empty or hold a colon".to_owned()),
        false => Ok(name.to_owned()),
    });
    let endpoint = field.get("endpoint").required().parsed(|text| {
        let path =
            text.strip_prefix("unix:").map(|it| it.strip_prefix("//").unwrap_or(it)).filter(|it| it.starts_with('/'));
        path.map(|path| format!("unix://{path}")).ok_or("must be a socket, as in unix:///run/kms.sock".to_owned())
    });
    let timeout = field.get("timeout").parsed(|text| {
        values::duration(text).ok().flatten().ok_or("must be a positive duration, such as 3s".to_owned())
    });
    Some(KmsSettings { name: name?, endpoint: endpoint?, timeout: timeout.unwrap_or(KMS_TIMEOUT) })
}

fn key(algorithm: Algorithm, item: &Field) -> Option<Provider> {
    only_members(item, &["name", "secret"]);
    let name = item.get("name").required().text().unwrap_or_default();
    item.get("secret").required().parsed(|text| {
        if text == HIDDEN {
            return Err("was hidden by `stowage config view`; put the key back, or view with --show-secrets".to_owned());
        }
        let text = Zeroizing::new(text.replace(['\r', '\n'], ""));
        let secret = BASE64.decode(&*text).map_err(|_| "must be base64, with padding")?;
        Key::new(algorithm, name, secret.into()).map(Provider::Keyed)
    })
}

impl DeclaredEncryption {
    /// Sets `rules.encryption`, and reports the entries that miss their aim.
    pub fn add_to(self, rules: &mut Rules, catalog: &Catalog, report: &mut Report) {
        rules.encryption = self.encryption();
        for Rule { pattern, .. } in self.rules.iter().filter(|rule| rule.pattern.value.group != ANY) {
            check(pattern, rules, catalog, report);
        }
    }

    /// Reports each entry that encrypts something of which `other` says nothing.
    pub fn check_replaceable_by(&self, other: &Self, report: &mut Report) {
        let theirs = other.encryption();
        for Rule { pattern: Located { value: name, place }, providers } in &self.rules {
            if providers.first() != Some(&Provider::Identity) && theirs.of(name).value.is_fallback {
                let fault =
                    format!("{} would be written in plain text, since {} replaces this", show(name), other.place);
                report.error(place.says(fault).suggesting("merge the two EncryptionConfigurations".to_owned()));
            }
        }
    }

    fn encryption(&self) -> Encryption {
        let mut encryption = Encryption::default();
        for Rule { pattern: Located { value: name, place }, providers } in &self.rules {
            let Some((first, rest)) = providers.split_first() else { continue };
            // A resource that drops out of its list must not be taken to have asked for what a wildcard gives all others.
            let is_fallback = name.plural == ANY && providers.iter().all(|provider| *provider == Provider::Identity);
            let providers = Arc::new(Providers { is_fallback, ..Providers::new(first.clone(), rest.to_vec()) });
            let setting = Setting::new(providers, format!("encryption of {} ({place})", show(name)));
            match (name.plural.as_str(), name.group.as_str()) {
                (ANY, ANY) => encryption.others = Some(setting),
                (ANY, group) => drop(encryption.targets.insert(Target::Group(group.to_owned()), setting)),
                _ => drop(encryption.targets.insert(Target::Resource(name.clone()), setting)),
            }
        }
        encryption
    }
}

fn check(
    Located { value: pattern, place }: &Located<GroupResource>,
    rules: &Rules,
    catalog: &Catalog,
    report: &mut Report,
) {
    let names = catalog.iter().map(|resource| &resource.name);
    let covered: Vec<_> = names.filter(|name| *name == pattern || is_wildcard_for(pattern, name)).collect();
    if covered.is_empty() {
        let is_plain = |name: &GroupResource| rules.encryption_of(name).value.is_fallback;
        let meant = match pattern.plural.as_str() {
            ANY => encryption_names::group_correction(&pattern.group, catalog, is_plain),
            _ => encryption_names::correction(pattern, catalog, is_plain),
        };
        if let Some(meant) = meant {
            let fault = place.says(format!("{:?} matches no resource, so it would encrypt nothing", show(pattern)));
            return report.error(fault.suggesting(format!("did you mean {meant:?}?")));
        }
        let nearest = catalog.nearest(&pattern.to_string()).filter(|_| pattern.plural != ANY);
        let hint = nearest.map(|resource| format!("the nearest is \"{}\"", resource.name));
        let target = if pattern.plural == ANY {
            Target::Group(pattern.group.clone())
        } else {
            Target::Resource(pattern.clone())
        };
        report.warn(
            place
                .says("matches nothing in the catalog, so it has no effect yet")
                .suggesting(hint)
                .unless_stored(target),
        );
    }
    for name in covered {
        let Ok(route) = rules.route(catalog, name) else { continue };
        let [asked, used] = [name, &route.stored_as.value.name].map(|name| rules.encryption.of(name).value);
        if !asked.iter().eq(used.iter()) {
            let stored = &route.stored_as.value.name;
            let fault = place.says(format!("{name} is stored as {stored}, and only that name's providers count"));
            // What was meant to be encrypted must not be written plain.
            let is_exposed = used.first == Provider::Identity && asked.first != Provider::Identity;
            let note = if is_exposed { Report::error } else { Report::warn };
            note(report, fault.suggesting(format!("list {stored}")));
        }
    }
}

fn print(view: &View) -> Vec<Value> {
    let Encryption { targets, others } = &view.snapshot.rules.encryption;
    let provider = |provider: &Provider| match provider {
        Provider::Identity => json!({"identity": {}}),
        Provider::Kms(KmsSettings { name, endpoint, timeout }) => {
            json!({"kms": {"apiVersion": "v2", "name": name, "endpoint": endpoint, "timeout": format!("{timeout:?}")}})
        }
        Provider::Keyed(key) => {
            let secret = if view.shows_secrets { BASE64.encode(key.secret()) } else { HIDDEN.to_owned() };
            json!({key.algorithm().as_str(): {"keys": [{"name": key.name(), "secret": secret}]}})
        }
    };
    // A wildcard must come after all that it covers.
    let narrowest_first = targets.iter().rev().map(|(target, rule)| (target.to_string(), rule));
    let entries: Vec<Value> = narrowest_first
        .chain(others.iter().map(|rule| ("*.*".to_owned(), rule)))
        .map(
            |(name, rule)| json!({"resources": [name], "providers": Value::from_iter(rule.value.iter().map(provider))}),
        )
        .collect();
    let api_version = format!("{}/{}", HANDLER.group, HANDLER.versions[0]);
    let document = json!({"apiVersion": api_version, "kind": HANDLER.kinds[0], "resources": entries});
    Vec::from_iter((!entries.is_empty()).then_some(document))
}
