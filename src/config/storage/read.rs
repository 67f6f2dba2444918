//! Reads a StorageConfiguration strictly, and finds every fault that shows in the document alone.

use std::collections::BTreeMap;
use std::time::Duration;

use super::DeclaredStorage;
use super::clusters::{DEFAULT_COMPACTION_INTERVAL, DeclaredCluster, DeclaredKind};
use super::declared::DeclaredOverride;
use super::sources::{override_rule, source};
use super::values::{self, Endpoint};
use crate::catalog::config_reader::Field;
use crate::config::diagnostic::{Located, SourceLocation};
use crate::config::document::Document;
use crate::object::{GroupResource, name};
use crate::routing::{Login, Override, PostgresSettings, PostgresUrl, Setting, Target, Tls};

pub fn configuration(document: &Document, root: &Field) -> DeclaredStorage {
    root.expect_members(&[
        "apiVersion",
        "kind",
        "metadata",
        "clusters",
        "default",
        "overrides",
        "cohabitation",
        "storageDisabled",
    ]);
    // Tools such as kustomize need these. They mean nothing here.
    root.get("metadata").expect_members(&["name", "namespace", "labels", "annotations"]);
    let default = root.get("default");
    default.expect_members(&["cluster", "prefix", "mediaType"]);
    let rule = Rule { document, item: &default, name: "default".to_owned() };
    let disabled = root.get("storageDisabled").items().into_iter();
    DeclaredStorage {
        place: Some(document.place("")),
        clusters: clusters(document, &root.get("clusters")),
        default_cluster: rule.reference("cluster"),
        default_prefix: rule.setting("prefix", |field| field.parsed(values::prefix)),
        default_media_type: rule.setting("mediaType", |field| field.parsed(values::media_type)),
        overrides: overrides(document, &root.get("overrides")),
        cohabitation: cohabitation(document, &root.get("cohabitation")),
        storage_disabled: disabled
            .filter_map(|item| Some(document.locate(&item, item.required().parsed(values::disabled_storage)?)))
            .collect(),
    }
}

/// `default`, or one override.
struct Rule<'a> {
    document: &'a Document<'a>,
    item: &'a Field<'a>,
    name: String,
}

impl Rule<'_> {
    fn setting<T>(&self, member: &str, read: impl FnOnce(&Field) -> Option<T>) -> Option<Setting<T>> {
        let field = self.item.get(member);
        Some(Setting::new(read(&field)?, source(&self.name, &self.document.place(field.path()))))
    }

    fn reference(&self, member: &str) -> Option<Located<String>> {
        let field = self.item.get(member);
        Some(self.document.locate(&field, field.text()?.to_owned()))
    }
}

/// A bare number goes to `parse` too, which takes 0 and asks for a unit on any other.
fn duration(field: &Field, parse: fn(&str) -> Result<Option<Duration>, String>) -> Option<Option<Duration>> {
    match field.value().as_number() {
        Some(number) => parse(&number.to_string()).map_err(|message| field.fault(message)).ok(),
        None => field.parsed(parse),
    }
}

fn clusters(document: &Document, list: &Field) -> Vec<DeclaredCluster> {
    let mut clusters: Vec<DeclaredCluster> = Vec::new();
    for item in list.items() {
        item.expect_members(&["name", "etcd", "embedded", "postgres"]);
        let kind = cluster_kind(document, &item);
        let field = item.get("name");
        // The name may become that of a file.
        let Some(name) = field.required().name(name::check_label_value) else { continue };
        match clusters.iter().find(|earlier| earlier.name == name) {
            Some(earlier) => field.fault(format!("there is already a cluster {name:?} at {}", earlier.place)),
            None => clusters.push(DeclaredCluster { name: name.to_owned(), place: document.place(item.path()), kind }),
        }
    }
    clusters
}

fn cluster_kind(document: &Document, item: &Field) -> Option<DeclaredKind> {
    let (etcd, embedded, postgres) = (item.get("etcd"), item.get("embedded"), item.get("postgres"));
    postgres.expect_members(&["url", "passwordFile", "tls", "compactionInterval", "skipDurabilityChecks"]);
    etcd.expect_members(&["servers", "tls", "auth", "compactionInterval"]);
    for kind in [&etcd, &postgres] {
        kind.get("tls").expect_members(&["caFile", "certFile", "keyFile"]);
    }
    etcd.get("auth").expect_members(&["usernameFile", "passwordFile"]);
    embedded.expect_members(&["path", "compactionInterval"]);
    let interval = |kind: &Field| {
        duration(&kind.get("compactionInterval"), values::duration).unwrap_or(Some(DEFAULT_COMPACTION_INTERVAL))
    };
    match (etcd.is_given(), embedded.is_given(), postgres.is_given()) {
        (true, false, false) => {
            let servers = etcd.get("servers").required_items();
            Some(DeclaredKind::Etcd {
                servers: servers.iter().filter_map(|server| server.required().parsed(Endpoint::parse)).collect(),
                tls: tls(document, &etcd.get("tls")),
                login: login(document, &etcd.get("auth")),
                compaction_interval: interval(&etcd),
            })
        }
        (false, false, true) => {
            let (url, tls) =
                (postgres.get("url").required().parsed(PostgresUrl::parse), tls(document, &postgres.get("tls")));
            if url.as_ref().is_some_and(|url| !url.has_tls) && tls.as_ref().is_some_and(|tls| *tls != Tls::default()) {
                postgres.get("tls").fault_with("would not be used", "end the url in ?sslmode=verify-full");
            }
            Some(DeclaredKind::Postgres(PostgresSettings {
                password_file: postgres.get("passwordFile").parsed(|path| document.resolve(path)),
                tls: tls.unwrap_or_default(),
                compaction_interval: interval(&postgres),
                skip_durability_checks: postgres.get("skipDurabilityChecks").flag(),
                url: url?,
            }))
        }
        (false, true, false) => Some(DeclaredKind::Embedded {
            path: embedded.get("path").parsed(|path| document.resolve(path)),
            compaction_interval: interval(&embedded),
        }),
        _ if item.is_given() && !item.value().is_object() => None,
        _ => {
            item.fault_with(
                "needs exactly one of etcd, embedded and postgres",
                "write `etcd: {servers: [...]}`, `embedded: {}` or `postgres: {url: ...}`",
            );
            None
        }
    }
}

fn tls(document: &Document, field: &Field) -> Option<Tls> {
    for (given, needed) in [("certFile", "keyFile"), ("keyFile", "certFile")] {
        if field.get(given).is_given() && !field.get(needed).is_given() {
            field.get(needed).fault(format!("is required with {given}"));
        }
    }
    let file = |member| field.get(member).parsed(|path| document.resolve(path));
    field.is_given().then(|| Tls { ca_file: file("caFile"), cert_file: file("certFile"), key_file: file("keyFile") })
}

fn login(document: &Document, field: &Field) -> Option<Login> {
    field.value().as_object()?;
    let file = |member| field.get(member).required().parsed(|path| document.resolve(path));
    let (username_file, password_file) = (file("usernameFile"), file("passwordFile"));
    Some(Login { username_file: username_file?, password_file: password_file? })
}

fn overrides(document: &Document, list: &Field) -> BTreeMap<Target, DeclaredOverride> {
    let mut overrides = BTreeMap::<Target, DeclaredOverride>::new();
    for item in list.items() {
        item.expect_members(&["resource", "cluster", "prefix", "resourcePrefix", "mediaType", "storageVersion", "ttl"]);
        let resource = item.get("resource");
        let target = resource.required().parsed(values::target);
        let rule = Rule { document, item: &item, name: target.as_ref().map(override_rule).unwrap_or_default() };
        let declared = DeclaredOverride {
            place: document.place(resource.path()),
            cluster: rule.reference("cluster"),
            storage_version: rule.reference("storageVersion"),
            settings: Override {
                prefix: rule.setting("prefix", |field| field.parsed(values::prefix)),
                resource_prefix: rule.setting("resourcePrefix", |field| field.parsed(values::resource_prefix)),
                media_type: rule.setting("mediaType", |field| field.parsed(values::media_type)),
                ttl: rule.setting("ttl", |field| duration(field, values::ttl)),
                ..Override::default()
            },
        };
        let Some(target) = target else { continue };
        match overrides.get(&target) {
            Some(earlier) => {
                resource.fault_with(format!("{target} already has an override at {}", earlier.place), "merge the two");
            }
            None => drop(overrides.insert(target, declared)),
        }
    }
    overrides
}

fn cohabitation(document: &Document, lists: &Field) -> Vec<Located<Vec<Located<GroupResource>>>> {
    let mut seen = BTreeMap::<GroupResource, SourceLocation>::new();
    let mut member = |item: &Field| {
        let member = document.locate(item, item.required().parsed(values::resource)?);
        if let Some(earlier) = seen.get(&member.value) {
            item.fault(format!("{} is already in a cohabitation list at {earlier}", member.value));
            return None;
        }
        seen.insert(member.value.clone(), member.place.clone());
        Some(member)
    };
    let lists = lists.items().into_iter();
    lists.map(|list| document.locate(&list, list.required_items().iter().filter_map(&mut member).collect())).collect()
}
