mod encryption;

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::load::Loaded;
use super::*;
use crate::object::{GroupResource, json, yaml};
use crate::routing::{ClusterKind, Route, Tls};

const HEAD: &str = "apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\n";

fn crd(name: &str, scope: &str) -> String {
    let GroupResource { group, plural } = GroupResource::parse(name);
    format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: {name}}}\nspec:\n  \
         group: {group}\n  scope: {scope}\n  names: {{plural: {plural}, kind: K{plural}}}\n  \
         versions: [{{name: v1, served: true, storage: true}}, {{name: v2, served: true}}]\n"
    )
}

/// Loads `s.yaml` beside four CRDs. The directory's name is taken out of messages.
fn load_file(bytes: impl AsRef<[u8]>, servers: &[&str]) -> Result<(Snapshot, String), String> {
    let dir = tempfile::tempdir().unwrap();
    let crds = ["ws.a.io", "gs.a.io", "ws.b.io"].map(|name| crd(name, "Namespaced")).join("---\n");
    fs::write(dir.path().join("crds.yml"), crds + "---\n" + &crd("zs.c.io", "Cluster")).unwrap();
    fs::write(dir.path().join("s.yaml"), bytes).unwrap();
    for ignored in ["README.md", ".s.yaml"] {
        fs::write(dir.path().join(ignored), "not: [yaml").unwrap();
    }
    let flags = servers.iter().map(|server| (super::Flag::EtcdServers, server.to_string())).collect();
    let shorten = |text: String| text.replace(&format!("{}/", dir.path().display()), "");
    match load(&Inputs {
        paths: vec![dir.path().into()],
        data_dir: dir.path().join("data"),
        flags,
        ..Inputs::default()
    }) {
        Ok(loaded) => Ok((loaded.snapshot, loaded.warnings.iter().map(|w| shorten(format!("{w}\n"))).collect())),
        Err(errors) => Err(shorten(errors.to_string())),
    }
}

fn route(snapshot: &Snapshot, name: &str) -> Route {
    snapshot.route(&GroupResource::parse(name)).unwrap()
}

fn assert_one_error(text: &str, expected: &str) {
    let errors = load_file(text, &[]).expect_err(text);
    assert!(errors.contains(expected) && errors.lines().count() == 2, "{text}\nexpected {expected}\ngot {errors}");
}

#[test]
fn the_quickstart_routes_as_its_comments_say() {
    let paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/quickstart")];
    let Loaded { snapshot, warnings, .. } =
        load(&Inputs { paths, data_dir: "/data".into(), ..Inputs::default() }).unwrap();
    assert_eq!(warnings, []);
    let (legacy, notes) = (route(&snapshot, "widgets.legacy.example.com"), route(&snapshot, "notes.example.com"));
    assert_eq!(legacy.directory(), "/registry/example.com/widgets/");
    assert_eq!(legacy.cluster.value.endpoints(), ["file:///data/main.redb"]);
    assert_eq!((notes.cluster.value.name.as_str(), notes.ttl.value), ("scratch", Some(Duration::from_secs(3600))));
    let source = notes.cluster.source;
    assert!(source.starts_with("override for notes.example.com (") && source.ends_with("storage.yaml:14)"), "{source}");
    let unknown = snapshot.route(&GroupResource::parse("note.example.com")).unwrap_err();
    assert_eq!(unknown.to_string(), r#"unknown resource "note.example.com"; the nearest is "notes.example.com""#);
}

#[test]
fn without_configuration_there_is_one_embedded_cluster() {
    let clusters = load(&Inputs::default()).unwrap().snapshot.rules.clusters_in_use();
    let path = std::env::current_dir().unwrap().join("stowage-data/default.redb");
    let kind = ClusterKind::Embedded { path, compaction_interval: Some(Duration::from_secs(300)) };
    assert_eq!(clusters.iter().map(|c| (c.name.as_str(), &c.kind)).collect::<Vec<_>>(), [("default", &kind)]);
}

#[test]
fn an_empty_field_inherits_and_a_zero_ttl_does_not() {
    let rules = "overrides:\n- {resource: '*.a.io', prefix: a//b/, ttl: 1h30m, storageVersion: v2}\n\
                 - {resource: ws.a.io, prefix: '', cluster: '', ttl: 0, resourcePrefix: /w/}\n- {resource: ws.b.io, prefix: /}";
    let (snapshot, _) = load_file(format!("{HEAD}{rules}"), &[]).unwrap();
    for (name, expected) in [
        ("gs.a.io", ("/a/b/a.io/gs/", "v2", Some(5400))),
        ("ws.a.io", ("/a/b/w/", "v2", None)),
        ("ws.b.io", ("/b.io/ws/", "v1", None)),
    ] {
        let route = route(&snapshot, name);
        let ttl = route.ttl.value.map(|ttl| ttl.as_secs());
        assert_eq!((&*route.directory(), &*route.storage_version.value, ttl), expected, "{name}");
    }
}

#[test]
fn the_flag_replaces_the_default_servers_and_other_clusters_borrow_its_ca() {
    let text = format!(
        "{HEAD}default: {{cluster: a}}\nclusters:\n\
         - {{name: a, etcd: {{servers: [old], tls: {{caFile: ca.crt}}, compactionInterval: 0}}}}\n\
         - {{name: b, etcd: {{servers: ['B:1/', 'b:1', '[::1]']}}}}\n- {{name: c, etcd: {{servers: ['http://c:1']}}}}\n\
         - {{name: d, etcd: {{servers: ['d:1'], tls: {{}}}}}}\n\
         overrides: [{{resource: ws.a.io, cluster: b}}, {{resource: ws.b.io, cluster: c}}, {{resource: zs.c.io, cluster: d}}]"
    );
    let (snapshot, _) = load_file(text, &["new:1"]).unwrap();
    assert_eq!(snapshot.rules.default.cluster.source, "flag --etcd-servers");
    let expected = [
        ("https://new:1", true, false),
        ("https://b:1 https://[::1]:2379", true, true),
        ("http://c:1", false, true),
        ("http://d:1", false, true),
    ];
    let clusters = snapshot.rules.clusters_in_use();
    assert_eq!(clusters.len(), expected.len());
    for (cluster, expected) in clusters.iter().zip(expected) {
        let ClusterKind::Etcd { servers, tls: Tls { ca_file, .. }, compaction_interval, .. } = &cluster.kind else {
            panic!("{cluster:?} is not etcd")
        };
        assert_eq!((&*servers.join(" "), ca_file.is_some(), compaction_interval.is_some()), expected);
        assert!(ca_file.iter().all(|path| path.starts_with(std::env::temp_dir())), "{ca_file:?}");
    }
    assert_eq!(load_file("", &["h"]).unwrap().0.rules.default.cluster.value.endpoints(), ["http://h:2379"]);
    let errors = load_file("", &["http://root:secret@h:1"]).unwrap_err();
    assert!(errors.contains("--etcd-servers: ") && !errors.contains("secret"), "{errors}");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = format!("{HEAD}default:\n  prefix: /é\n");
    let as_json = json::to_string(&yaml::parse(&clean).unwrap().0);
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    for bytes in [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        utf16(&clean, u16::to_le_bytes),
        format!("---\n# Source: chart\n---\n{clean}...\n---\n").into_bytes(),
        as_json.replace(',', ",\n\t").into_bytes(),
        format!("apiVersion: v1\nkind: List\nitems:\n- {as_json}").into_bytes(),
        format!("{HEAD}metadata: {{labels: &shared {{prefix: é}}}}\ndefault: {{<<: *shared}}").into_bytes(),
    ] {
        let (snapshot, warnings) = load_file(&bytes, &[]).unwrap();
        assert_eq!((&*snapshot.rules.default.prefix.value, &*warnings), ("/é", ""), "{}", bytes.escape_ascii());
    }
    assert!(load_file(b"a: 1\nb: \xe9", &[]).unwrap_err().contains("line 2 is not UTF-8"));
}

#[test]
fn a_typo_in_a_document_never_starts_a_server_on_defaults() {
    let ours = "did you mean storage.stowage.dev/v1?";
    for (text, expected) in [
        ("apiVersion: storage.stowge.dev/v1\nkind: Other", ours),
        ("apiVersion: example.com/v1\nkind: StorageConfiguration", ours),
        ("apiVersion: storage.stowage.dev\nkind: Other", ours),
        ("apiVersion: other.stowage.dev/v1\nkind: Other", "is not supported"),
        ("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguraton", "did you mean"),
        ("apiVersion: storage.stowage.dev/v1\nkind: Storage", "s.yaml:2: kind: "),
        ("apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefintion", "did you mean"),
        (&HEAD.replace("v1", "v2"), r#"v2" is not supported; the file has to be converted to storage.stowage.dev/v1"#),
        ("kind: StorageConfiguration", "s.yaml:1: apiVersion: is required"),
        ("apiVersion: v1\nkind: List\nitems:\n- apiVersion: v1", "s.yaml:4: items[0].kind: is required"),
        ("- a", "must be a mapping"),
        (&format!("{HEAD}---\n{HEAD}"), "s.yaml:5: kind: there is already a StorageConfiguration at s.yaml:1"),
        (&crd("ws.a.io", "Cluster"), "s.yaml:3: metadata.name: ws.a.io is already defined at crds.yml:1"),
        (&crd("xs.a.io", "Cluster").replace("Kxs", "Kws"), "is already a name of ws.a.io"),
    ] {
        assert_one_error(text, expected);
    }
}

#[test]
fn each_fault_of_a_storage_configuration_is_one_error_at_its_field() {
    let etcd = |fields: &str| format!("clusters: [{{name: a, etcd: {{{fields}}}}}]");
    for (body, expected) in [
        ("overides: []", r#"s.yaml:3: overides: unknown field; did you mean "overrides"?"#),
        ("default: {}\ndefault: {}", "s.yaml:4: default: duplicate key, also on line 3"),
        ("default:\n\tprefix: a", "indent with spaces"),
        ("overrides:\n- resource: *.a.io", "in quotes"),
        ("default: {cluster: defualt}", r#"default.cluster: there is no cluster "defualt"; did you mean "default"?"#),
        ("default: {prefix: a/../b}", "default.prefix: "),
        ("default: {mediaType: text/xml}", "is not a storage media type"),
        ("clusters: [a]", "clusters[0]: must be a mapping, not text"),
        ("clusters: [{name: a}]", "clusters[0]: needs exactly one"),
        ("clusters: [{name: ../a, embedded: {}}]", "clusters[0].name: "),
        ("clusters: [{name: a, embedded: {}}, {name: a, embedded: {}}]", "clusters[1].name: there is already"),
        ("clusters: [{name: a, embedded: {}}, {name: b, embedded: {}}]", "default.cluster: is required"),
        (
            "default: {cluster: a}\nclusters: [{name: a, embedded: {}}, {name: b, embedded: {path: x/../data/a.redb}}]",
            r#"is already the file of cluster "a""#,
        ),
        (&etcd("servers: []"), "servers: needs at least one"),
        (&etcd("servers: ['a:1,b:1']"), "servers[0]: "),
        (&etcd("servers: ['http://a:1/v3']"), "servers[0]: "),
        (&etcd("servers: ['http://a:1', 'https://b:1']"), "all http or all https"),
        (&etcd("servers: [a], tls: {certFile: c}"), "tls.keyFile: is required"),
        ("overrides: [{resource: ws.a.io, cluster: b}]", "overrides[0].cluster: there is no cluster"),
        ("overrides: [{resource: ws.a.io}, {resource: ws.a.io}]", "overrides[1].resource: ws.a.io already has"),
        ("overrides: [{resource: '*'}]", "is not a resource"),
        ("overrides: [{resource: ws.a.io, ttl: 60}]", "is not a duration"),
        ("overrides: [{resource: ws.a.io, ttl: -1h}]", "is not a duration"),
        ("overrides: [{resource: ws.a.io, ttl: 500ms}]", "whole number of seconds"),
        ("overrides: [{resource: '*.b.io', storageVersion: v3}]", r#"ws.b.io has no version "v3""#),
        ("overrides: [{resource: ws.a.io, resourcePrefix: a.io/gs}]", "would collide with"),
        ("overrides: [{resource: ws.a.io, resourcePrefix: b.io}]", "(/registry/b.io/ws/) would nest in"),
        ("overrides: [{resource: ws.a.io, prefix: /registry/b.io/ws}]", "would nest in those of ws.b.io"),
        (
            "default: {cluster: a}\nclusters: [{name: a, etcd: {servers: [h, i]}}, {name: b, etcd: {servers: [i, h]}}]\n\
             overrides: [{resource: ws.a.io, cluster: b, resourcePrefix: a.io/gs}]",
            "would collide with",
        ),
        ("cohabitation: [[ws.a.io, ws.b.io], [gs.a.io, ws.b.io]]", "cohabitation[1][1]: ws.b.io is already in"),
        ("cohabitation: [[ws.a.io, zs.c.io]]", "cohabitation[0][1]: cohabitants must have one scope"),
        ("storageDisabled: [a.io]", "storageDisabled[0]: "),
    ] {
        assert_one_error(&format!("{HEAD}{body}"), expected);
    }
}

#[test]
fn all_errors_are_reported_at_once_in_the_order_of_their_lines() {
    let text = format!("{HEAD}default: {{cluster: b}}\nodd: 1\n---\n{}---\na: b: c", crd("xs.a.io", "Wide"));
    let errors = load_file(text, &[]).unwrap_err();
    let lines: Vec<&str> = errors.lines().skip(1).map(|error| error.split(':').nth(1).unwrap()).collect();
    assert_eq!(lines, ["3", "4", "11", "15"], "{errors}");
}

#[test]
fn what_has_no_effect_is_a_warning() {
    let storage = |body: &str| format!("{HEAD}{body}");
    for (text, expected) in [
        ("apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration".to_owned(), r#"skipped "InitConfiguration""#),
        (storage("overrides: [{resource: wz.b.io}]"), r#"that stores it; the nearest is "ws.b.io""#),
        (storage("cohabitation: [[xs.a.io, ws.b.io]]"), "xs.a.io is neither built in nor in these files"),
        (storage("cohabitation: [[ws.a.io, ws.b.io]]\noverrides: [{resource: ws.b.io}]"), "is stored as ws.a.io"),
        (storage("cohabitation: [[ws.a.io, ws.b.io]]\noverrides: [{resource: '*.b.io'}]"), "is stored as ws.a.io"),
        (storage("storageDisabled: [a.io/v9]"), r#"has no version "v9""#),
        (storage("storageDisabled: [a.io/v1/ws]"), "still stored as v1; to change that, give it `storageVersion: v2`"),
        (storage("clusters: [{name: a, etcd: {servers: ['http://a'], tls: {caFile: c}}}]"), "its tls is not used"),
    ] {
        let (_, warnings) = load_file(&text, &[]).unwrap();
        assert!(warnings.contains(expected) && warnings.lines().count() == 1, "{text}\n{warnings}");
    }
}
