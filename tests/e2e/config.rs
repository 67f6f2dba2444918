//! `stowage config`, and files as people save them.

use std::collections::BTreeSet;
use std::fs;

use crate::support::*;

const HEAD: &str = "apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\n";
const BODY: &str = "clusters:
  - name: main
    etcd:
      servers: [http://127.0.0.1:1]
overrides:
  - resource: secrets
    prefix: /other
  - resource: pods
    prefix: /other
";
const SECRET: &str = "MDEyMzQ1Njc4OWFiY2RlZg==";

fn run(command: &str, file: impl AsRef<[u8]>) -> Finished {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("given.yaml");
    fs::write(&path, file).unwrap();
    Setup::default().arg("-c").arg(path).run(&["config", command])
}

#[track_caller]
fn refusal(file: impl AsRef<[u8]>) -> String {
    let finished = run("check", file);
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(1), ""), "{finished:?}");
    finished.stderr
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let clean = format!("{HEAD}{BODY}");
    let crlf = clean.replace('\n', "\r\n");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let json = json!({
        "apiVersion": "storage.stowage.dev/v1", "kind": "StorageConfiguration",
        "clusters": [{"name": "main", "etcd": {"servers": ["http://127.0.0.1:1"]}}],
        "overrides": [{"resource": "secrets", "prefix": "/other"}, {"resource": "pods", "prefix": "/other"}],
    });
    let merged = "  - &first {resource: secrets, prefix: /other}\n  - <<: *first\n    resource: pods\n";
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: stowage}\n";
    let filler = "# a comment\n".repeat(12_000);
    let texts = [
        ("BOM", format!("\u{feff}{clean}")),
        ("CRLF", crlf.clone()),
        ("no last newline", clean.trim_end().to_owned()),
        ("tabs between and after", clean.replace(": ", ":\t").replace('\n', "\t\n")),
        ("comments", format!("# ours\n{}", clean.replace('\n', " # why\n"))),
        ("anchors and merge keys", format!("{}overrides:\n{merged}", clean.split("overrides").next().unwrap())),
        ("empty documents", format!("---\n---\n# nothing\n---\n{clean}...\n---\n")),
        ("a marker in a block", format!("metadata:\n  annotations:\n    a: |\n      ---\n      kind: X\n{clean}")),
        ("JSON", json.to_string()),
        ("JSON with tabs", format!("{json:#}").replace("  ", "\t")),
        ("JSON with escapes", json.to_string().replace('/', "\\/")),
        (
            "a List",
            format!("apiVersion: v1\nitems:\n-\n{}kind: List\nmetadata:\n  resourceVersion: \"\"\n", indented(&clean)),
        ),
        (
            "Helm",
            format!(
                "---\n# Source: a/empty.yaml\n\n---\n# Source: a/b.yaml\n{service}---\n# Source: a/c.yaml\n{clean}"
            ),
        ),
        ("a directive far down", format!("{service}{filler}...\n%YAML 1.1\n---\n{clean}{filler}")),
        ("no scheme", clean.replace("http://", "")),
        ("a trailing slash", clean.replace(":1]", ":1/]")),
        ("a bare prefix", clean.replace("/other", "other")),
        ("a prefix in slashes", clean.replace("/other", "/other/")),
    ];
    let encoded = [
        ("PowerShell", utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes)),
        ("UTF-16 without a BOM", utf16(&clean, u16::to_le_bytes)),
    ];
    let expected = run("view", &clean).success();
    assert!(expected.contains("prefix: /other") && expected.contains("http://127.0.0.1:1"), "{expected}");
    for (case, bytes) in texts.map(|(case, text)| (case, text.into_bytes())).into_iter().chain(encoded) {
        let finished = run("view", bytes);
        assert_eq!(finished.stdout, expected, "{case}: {}", finished.stderr);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_its_cause() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let bomb = format!("{HEAD}a0: &a0 lol\n{}", (1..30).map(level).collect::<String>());
    let cases = [
        (bomb.into_bytes(), "aliases expand to more than 4 MiB"),
        (format!("{HEAD}default:\n\tprefix: /a\n").into_bytes(), "indent with spaces, not tabs"),
        (format!("{HEAD}overrides:\n- resource: *.example.com\n").into_bytes(), "in quotes"),
        (HEAD.replacen(' ', "\u{a0}", 1).into_bytes(), "no-break space"),
        (format!("```yaml\n{HEAD}```\n").into_bytes(), "Markdown fence"),
        (format!("{HEAD}{HEAD}").into_bytes(), "is a `---` missing"),
        (format!("{HEAD}{{{{- if .Values.a }}}}\n").into_bytes(), "render it first"),
        ([HEAD.as_bytes(), b"# caf\xe9\n"].concat(), "line 3 is not UTF-8"),
    ];
    for (file, cause) in cases {
        let message = refusal(file);
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn check_reports_all_errors_and_warnings_at_once_with_their_lines_in_a_file_of_any_size() {
    for lines in [0, 40_000] {
        let filler = "---\n# a comment in an empty document\n".repeat(lines / 2);
        let body = "default: {cluster: defualt}\noverides: []\ncohabitation: [[nothings.example.com]]\n";
        let message = refusal(format!("{filler}{HEAD}{body}"));
        for (line, text) in [(3, "default.cluster: there is no cluster"), (4, "overides: unknown field; did you mean")]
        {
            assert!(message.contains(&format!("given.yaml:{}: {text}", lines + line)), "{message}");
        }
    }
    let message = refusal(format!("{HEAD}overides: []\ncohabitation: [[nothings.example.com]]\n"));
    assert!(message.starts_with("warning: ") && message.contains("has an error"), "{message}");
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let setup = Setup::default().config(&format!("{HEAD}overrides: [{{resource: pod, prefix: /a}}]"));
    let finished = setup.run(&["config", "check"]);
    assert!(finished.stderr.contains("the nearest is \"pods\""), "{finished:?}");
    assert_eq!(finished.success(), "the configuration is valid: 1 cluster, 0 declared resources, 1 warning\n");
    assert_eq!(setup.run(&["config", "check", "--strict"]).code, Some(1));
}

#[test]
fn of_many_files_read_at_once_the_later_is_the_duplicate() {
    let setup = (0..20).fold(Setup::default(), |setup, _| setup.config(&WIDGETS.crd().to_string()));
    let message = setup.run(&["config", "check"]).stderr;
    assert_eq!(message.lines().filter(|line| line.ends_with("config-0.yaml:1")).count(), 19, "{message}");
}

fn encryption() -> String {
    format!(
        "apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- {{resources: [configmaps], providers: [{{identity: {{}}}}]}}
- {{resources: [secrets], providers: [{{aesgcm: {{keys: [{{name: a, secret: {SECRET}}}]}}}}, {{identity: {{}}}}]}}
- {{resources: ['*.'], providers: [{{aescbc: {{keys: [{{name: b, secret: {SECRET}}}]}}}}]}}
- {{resources: ['*.*'], providers: [{{aescbc: {{keys: [{{name: c, secret: {SECRET}}}]}}}}]}}
"
    )
}

#[test]
fn a_view_loads_again_to_the_same_routes() {
    let storage = "clusters:
- {name: main, etcd: {servers: ['127.0.0.1:1'], tls: {caFile: ca.crt}, compactionInterval: 90.5s}}
- {name: bare, etcd: {servers: ['https://127.0.0.1:2'], tls: {}, compactionInterval: 0}}
- {name: scratch, embedded: {}}
default: {cluster: main, prefix: /}
overrides:
- {resource: '*.example.com', cluster: scratch, ttl: 1h30m, mediaType: application/cbor}
- {resource: gadgets.example.com, cluster: bare, ttl: 0, resourcePrefix: g, storageVersion: v1}
cohabitation: [[widgets.legacy.example.com, widgets.example.com]]
storageDisabled: [v1/pods, batch/v1]
";
    let given = Setup::default().test_kinds().config(&format!("{HEAD}{storage}")).config(&encryption());
    let given = given.arg("--etcd-servers=127.0.0.1:3");
    let view = given.run(&["config", "view", "--show-secrets"]).success();
    let again = Setup::default().config(&view);
    assert_eq!(again.run(&["config", "view", "--show-secrets"]).success(), view);
    let route = |setup: &Setup, resource| {
        let text = setup.run(&["explain", resource, "-ojson"]).success();
        let members = serde_json::from_str::<serde_json::Map<String, Value>>(&text).unwrap().into_iter();
        members.map(|(name, it)| (name, it.get("value").unwrap_or(&it).clone())).collect::<Vec<_>>()
    };
    for resource in ["secrets", "configmaps", "events.events.k8s.io", "widgets.example.com", "gadgets.example.com"] {
        assert_eq!(route(&again, resource), route(&given, resource), "{resource}");
    }
    assert!(!given.run(&["config", "view", "--no-catalog"]).success().contains("CustomResourceDefinition"));
}

#[test]
fn a_view_hides_keys_and_is_then_refused() {
    let view = run("view", encryption()).success();
    assert!(!view.contains(SECRET) && view.contains("<hidden>"), "{view}");
    assert!(refusal(view).contains("--show-secrets"));
}

#[test]
fn the_defaults_change_nothing() {
    let defaults = Setup::default().run(&["config", "defaults"]).success();
    let setup = Setup::default();
    let bare = setup.run(&["config", "view"]).success();
    assert_eq!(setup.config(&defaults).run(&["config", "view"]).success(), bare);
}

/// A value with a wrong name or choice wherever the schema lists some, and the list for each such path.
fn probe(schema: &Value, path: &str, lists: &mut Vec<(String, BTreeSet<String>)>) -> Value {
    const WRONG: &str = "zzzzzzzz";
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    if let Some(properties) = schema["properties"].as_object() {
        lists.push((below(WRONG), properties.keys().cloned().collect()));
        let members = properties.iter().map(|(name, it)| (name.as_str(), probe(it, &below(name), lists)));
        members.chain([(WRONG, json!(1))]).collect()
    } else if let Some(choices) = schema["enum"].as_array() {
        lists.push((path.to_owned(), choices.iter().map(|it| it.as_str().unwrap().to_owned()).collect()));
        json!(WRONG)
    } else if schema["type"] == "array" {
        json!([probe(&schema["items"], &format!("{path}[0]"), lists)])
    } else {
        schema["const"].clone()
    }
}

#[test]
fn the_published_schema_has_the_kinds_fields_and_choices_that_are_read() {
    let listed = |line: &str| -> BTreeSet<String> {
        line.split_once("use one of").unwrap().1.split(',').map(|it| it.trim_matches([':', ' ']).to_owned()).collect()
    };
    let schema: Value =
        serde_json::from_slice(&fs::read(programs::project("schemas/configuration.json")).unwrap()).unwrap();
    let definitions = schema["definitions"].as_object().unwrap();
    for definition in definitions.values() {
        let mut lists = Vec::new();
        let message = refusal(probe(definition, "", &mut lists).to_string());
        for (path, published) in lists {
            let line = message.lines().find(|line| line.contains(&format!(":1: {path}: ")));
            assert_eq!(line.map(listed), Some(published), "{path}: {message}");
        }
    }
    let groups = refusal("{apiVersion: zzzzzzzz.stowage.dev/v1, kind: Zzzzzzzz}");
    let groups = groups.split_once("this release reads").unwrap().1;
    let ours = groups.split([' ', ',', '\n']).filter(|word| word.contains(".stowage.dev/"));
    let kinds = ours.flat_map(|group| listed(refusal(format!("{{apiVersion: {group}, kind: Zzzzzzzz}}")).trim()));
    assert_eq!(kinds.collect::<BTreeSet<_>>(), definitions.keys().cloned().collect());
}

/// A server that has started on these ConfigMaps.
async fn with_config_maps(local: &str, storage: &str, catalog: &str) -> Server {
    let server = Setup::default().config(local).arg("--config-from-cluster=optional").start();
    let kind = Kind { plural: "configmaps", group: "", kind: "ConfigMap", ..WIDGETS };
    for (name, text) in [("stowage-storage", storage), ("stowage-catalog", catalog)] {
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"config.yaml": text}});
        server.objects(kind).namespace("kube-system").create(&object).await.unwrap();
    }
    server.crash_and_restart()
}

async fn prefix_of(server: &Server, resource: &str) -> String {
    let request = api::ExplainRequest { resource: resource.to_owned(), ..Default::default() };
    server.catalog().explain(request).await.unwrap().into_inner().prefix.unwrap().value
}

#[tokio::test]
async fn a_config_map_cannot_move_what_holds_the_configuration() {
    let storage = "default: {prefix: /theirs}
overrides:
- {resource: '*.', prefix: /core}
- {resource: pods, prefix: /pods}
- {resource: customresourcedefinitions.apiextensions.k8s.io, prefix: /crds}
cohabitation: [[secrets, configmaps]]
";
    let server = with_config_maps(HEAD, &format!("{HEAD}{storage}"), &WIDGETS.crd().to_string()).await;
    for (resource, prefix) in [
        ("secrets", "/core"),
        ("pods", "/pods"),
        ("configmaps", "/registry"),
        ("customresourcedefinitions.apiextensions.k8s.io", "/registry"),
        ("widgets.example.com", "/registry"),
    ] {
        assert_eq!(prefix_of(&server, resource).await, prefix, "{resource}");
    }
    assert!(server.stop("TERM").stderr.contains("from local files and flags only"));
}

#[tokio::test]
async fn what_is_local_wins_even_over_what_is_broken() {
    let local = format!("{HEAD}overrides: [{{resource: pods, prefix: /local}}]\n---\n{}", WIDGETS.crd());
    let storage = format!("{HEAD}overrides: [{{a: 1, a: 2}}]\ncohabitation: [[pods, gadgets.example.com]]\n");
    let mut broken = WIDGETS.crd();
    broken["spec"] = json!("broken");
    let server = with_config_maps(&local, &storage, &format!("{broken}\n---\n{}", GADGETS.crd())).await;
    assert_eq!(prefix_of(&server, "gadgets.example.com").await, "/local");
    server.objects(WIDGETS).add("kept", json!({})).await;
}

#[tokio::test]
async fn a_stored_crd_that_breaks_a_rule_is_refused_with_the_reason() {
    let rules = "overrides:
- {resource: as.example.com, resourcePrefix: pods}
- {resource: bs.example.com, resourcePrefix: pods/b}
- {resource: cs.example.com, resourcePrefix: services}
- {resource: ds.example.com, storageVersion: v9}
cohabitation: [[nodes, es.example.com]]
---
apiVersion: catalog.stowage.dev/v1
kind: Conversion
metadata: {name: f}
from: {resource: fs.example.com, version: v1}
to: {resource: fs.example.com, version: v2}
";
    let server = Setup::default().test_kinds().config(&format!("{HEAD}{rules}")).start();
    let plural = "customresourcedefinitions";
    let crds =
        server.objects(Kind { plural, group: "apiextensions.k8s.io", kind: "CustomResourceDefinition", ..ZONES });
    for (plural, kind, reason) in [
        ("as", "A", "would collide with those of pods"),
        ("bs", "B", "would nest with those of pods"),
        ("cs", "C", "would nest with those of endpoints"),
        ("ds", "D", "no version \"v9\""),
        ("es", "E", "its cohabitant nodes is Cluster"),
        ("fs", "F", "no version \"v2\""),
        ("gs", "Widget", "already a name of widgets.example.com"),
    ] {
        let refusal = crds.create(&Kind { plural, kind, ..WIDGETS }.crd()).await.unwrap_err();
        assert!(refusal.message().replace('\\', "").contains(reason), "{plural}: {refusal:?}");
    }
    crds.create(&Kind { plural: "hs", kind: "H", ..WIDGETS }.crd()).await.unwrap();
}

#[test]
fn keys_or_a_policy_in_a_file_that_a_directory_skips_are_refused() {
    let keys = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
                resources: [{resources: [secrets], providers: [{identity: {}}]}]";
    let policy = r#"{"apiVersion": "server.stowage.dev/v1", "kind": "AuthorizationPolicy"}"#;
    for (name, text, is_refused) in [
        ("keys.conf", keys, true),
        ("keys", keys, true),
        ("main.yaml.keys", keys, true),
        ("keys.yaml.bak", keys, true),
        ("policy.txt", policy, true),
        ("main.yaml.bak", keys, false),
        ("main.yaml~", policy, false),
        ("#main.yaml#", keys, false),
        ("main.yaml.2024-05-01", keys, false),
        ("main.orig", keys, false),
        (".keys.conf", keys, false),
        ("README.md", "Put the EncryptionConfiguration here.", false),
    ] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("main.yaml"), format!("{HEAD}{BODY}")).unwrap();
        let path = directory.path().join(name);
        fs::write(&path, text).unwrap();
        let setup = || Setup::default().arg("-c").arg(directory.path());
        let finished = setup().run(&["config", "check"]);
        let is_named = finished.stderr.contains(name) && finished.stderr.contains("would be skipped");
        assert_eq!((finished.code == Some(1), is_named), (is_refused, is_refused), "{name}: {finished:?}");
        for flag in ["-c", "--encryption-provider-config"].into_iter().filter(|_| name == "keys.conf") {
            setup().arg(flag).arg(&path).run(&["config", "check"]).success();
        }
    }
}
