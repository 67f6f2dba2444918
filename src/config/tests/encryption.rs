use super::{HEAD as STORAGE, load_file, route};

const HEAD: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n";

/// Sixteen bytes.
const SECRET: &str = "c3dvcmRmaXNoLXN3b3JkZg==";

/// Each entry is its resources, and the name of its one key.
fn entries(entries: &[(&str, &str)]) -> String {
    let entry = |(resources, name): &(&str, &str)| {
        format!(
            "- {{resources: [{resources}], providers: [{{aesgcm: {{keys: [{{name: {name}, secret: {SECRET}}}]}}}}]}}\n"
        )
    };
    format!("{HEAD}resources:\n{}", entries.iter().map(entry).collect::<String>())
}

fn with_providers(providers: &str) -> String {
    format!("{HEAD}resources:\n- resources: [ws.a.io]\n  providers:\n  - {}\n", providers.replace('$', SECRET))
}

fn providers_of(text: &str, name: &str) -> String {
    let route = route(&load_file(text, &[]).unwrap().0, name);
    route.encryption.value.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_narrowest_rule_decides_and_repeated_entries_add_up() {
    let text =
        entries(&[("ws.a.io, ws.b.io", "one"), ("ws.a.io", "two"), ("'*.a.io', '*.'", "group"), ("'*.*'", "all")]);
    for (name, expected) in [
        ("ws.a.io", "aesgcm:one aesgcm:two"),
        ("ws.b.io", "aesgcm:one"),
        ("gs.a.io", "aesgcm:group"),
        ("zs.c.io", "aesgcm:all"),
    ] {
        assert_eq!(providers_of(&text, name), expected, "{name}");
    }
    assert_eq!(providers_of(&entries(&[("'*.', '*.io'", "k")]), "ws.a.io"), "identity");
}

#[test]
fn what_kube_apiserver_accepts_is_accepted() {
    let keys = with_providers("aescbc: {keys: [{name: a, secret: $}, {name: b, secret: $}]}\n  - identity: {}");
    for text in [
        keys.clone(),
        keys.replace(HEAD, "apiVersion: v1\nkind: EncryptionConfig\n"),
        keys.replace(SECRET, r#""c3dvcmRmaXNo\r\nLXN3b3JkZh==\n""#),
    ] {
        assert_eq!(providers_of(&text, "ws.a.io"), "aescbc:a aescbc:b identity", "{text}");
    }
}

#[test]
fn a_cohabitant_has_the_keys_of_the_stored_resource() {
    let paired = |list| format!("{STORAGE}cohabitation: [[ws.a.io, ws.b.io]]\n---\n{}", entries(list));
    assert_eq!(providers_of(&paired(&[("ws.a.io", "a")]), "ws.b.io"), "aesgcm:a");
    let both = paired(&[("ws.a.io", "a"), ("ws.b.io", "b")]);
    assert_eq!(providers_of(&both, "ws.b.io"), "aesgcm:a");
    assert!(load_file(both, &[]).unwrap().1.contains("ws.b.io is stored as ws.a.io"));
    for left_plain in [&[("ws.b.io", "b")], &[("'*.b.io'", "b")]] {
        assert!(load_file(paired(left_plain), &[]).unwrap_err().contains("list ws.a.io"));
    }
}

#[test]
fn a_name_that_matches_nothing_is_a_warning() {
    let (_, warnings) = load_file(entries(&[("wz.b.io", "k")]), &[]).unwrap();
    assert!(warnings.contains(r#"no effect yet; the nearest is "ws.b.io""#), "{warnings}");
}

#[test]
fn a_slip_in_a_name_is_refused_with_what_was_meant() {
    for (given, meant) in [
        ("secret", "secrets"),
        ("secerts", "secrets"),
        ("cm", "configmaps"),
        ("secrets.v1", "secrets"),
        ("secrets.core", "secrets"),
        ("secrets.apps", "secrets"),
        ("secrets.k8s.io", "secrets"),
        ("deployments", "deployments.apps"),
        ("deployment.apps", "deployments.apps"),
        ("deploymnets.apps", "deployments.apps"),
        ("deployments.app", "deployments.apps"),
        ("deployments.v1.apps", "deployments.apps"),
        ("deployments.apps.v1", "deployments.apps"),
        ("roles.rbac.authorization", "roles.rbac.authorization.k8s.io"),
        ("roles.authorization.k8s.io", "roles.rbac.authorization.k8s.io"),
        ("zs", "zs.c.io"),
        ("kzs.c.io", "zs.c.io"),
        ("zs.v1beta1.c.io", "zs.c.io"),
        ("'*.core'", "*."),
        ("'*.v1'", "*."),
        ("'*.app'", "*.apps"),
        ("'*.v1.c.io'", "*.c.io"),
        ("'*.rbac'", "*.rbac.authorization.k8s.io"),
    ] {
        let errors = load_file(entries(&[(given, "k")]), &[]).expect_err(given);
        assert!(errors.contains(&format!("did you mean {meant:?}?")), "{given}: {errors}");
    }
    for given in
        ["v1/secrets", "apps/deployments", "secrets configmaps", "'secrets,configmaps'", "'secret*'", "'*.*.io'"]
    {
        assert!(load_file(entries(&[(given, "k")]), &[]).expect_err(given).contains("can never match"), "{given}");
    }
}

#[test]
fn a_resource_that_may_be_defined_later_is_accepted() {
    for given in [
        "pandas.zoo.example",
        "secrets.vault.example.com",
        "services.v2ray.com",
        "jobs.batch.volcano.sh",
        "ws.d.io",
        "workloads.scheduling.k8s.io",
        "'*.gateway.networking.k8s.io'",
        "deployments.apps, deploymentz.apps",
    ] {
        load_file(entries(&[(given, "k")]), &[]).expect(given);
    }
}

#[test]
fn a_cohabitant_that_is_defined_later_is_not_stored_plain_as_another() {
    let text = format!("{STORAGE}cohabitation: [[ws.a.io, later.d.io]]\n---\n{}", entries(&[("later.d.io", "k")]));
    assert_eq!(providers_of(&text, "ws.a.io"), "aesgcm:k identity");
}

#[test]
fn each_fault_is_named_and_no_secret_is_repeated() {
    let listing = |resources| entries(&[(resources, "k")]);
    let after = |earlier, later| entries(&[(earlier, "k"), (later, "k")]);
    let key = |key: &str| with_providers(&format!("aesgcm:\n      keys:\n      - {key}"));
    for (text, expected) in [
        (HEAD.to_owned(), "resources: needs at least one"),
        (listing(""), "resources[0].resources: needs at least one"),
        (format!("{HEAD}resources: [{{resources: [a]}}]"), "providers: needs at least one"),
        (format!("{}---\n{}", listing("a"), listing("b")), "there is already an EncryptionConfiguration"),
        (listing("Secrets"), "lower case"),
        (listing("'*'"), r#"write "*." for the core group"#),
        (listing("'secrets.*'"), "in every group"),
        (listing("events.events.k8s.io"), r#"stored as "events""#),
        (listing("'*.events.k8s.io'"), r#"stored as "events""#),
        (listing("ingresses.extensions"), "extensions"),
        (listing("serviceipallocations"), "has no API"),
        (listing("secrets, secrets."), "already in this list"),
        (listing("secrets, '*.'"), r#""*." overlaps "secrets""#),
        (listing("'*.*', ws.a.io"), "overlaps"),
        (after("'*.a.io'", "ws.a.io"), r#""ws.a.io" is masked by the earlier "*.a.io" at s.yaml:4"#),
        (after("'*.'", "'*.'"), "is masked"),
        (after("'*.*'", "'*.a.io'"), "is masked"),
        (with_providers("kms: {name: vault, endpoint: 'unix:///kms'}"), "KMS v1 is not supported"),
        (with_providers("kms: {apiVersion: v2, name: 'a:b', endpoint: 'unix:///kms'}"), "hold a colon"),
        (with_providers("kms: {apiVersion: v2, name: a, endpoint: 'localhost:80'}"), "must be a socket"),
        (with_providers("kms: {apiVersion: v2, name: a, endpoint: 'unix:///kms', timeout: 0s}"), "positive duration"),
        (with_providers("kms: {apiVersion: v2, name: a, endpoint: 'unix:///kms', cachesize: 9}"), "remove it"),
        (with_providers("identity:"), "`identity: {}`"),
        (with_providers("identity: {$: 1}"), "takes no settings"),
        (with_providers("{identity: {}, aesgcm: {}}"), "exactly one"),
        (with_providers("aesgmc: {}"), r#"did you mean "aesgcm"?"#),
        (with_providers("aescbc: {keys: []}"), "keys: needs at least one"),
        (with_providers("aescbc: $"), "must be a mapping"),
        (with_providers("secretbox: {keys: [{name: k, secret: $}]}"), "holds 16 bytes, and secretbox takes 32"),
        (key("{name: k, secret: c3dvcmRm}"), "holds 6 bytes, and aesgcm takes 16, 24 or 32"),
        (key("{secret: $}"), "name: is required"),
        (key("{name: $}"), "secret: is required"),
        (key("{name: k, secret: $!}"), "s.yaml:8: resources[0].providers[0].aesgcm.keys[0].secret: must be base64"),
        (key("{name: k, secret: [$]}"), "must be text"),
        (key("{name: k, secret:$}"), "keys[0]: has an unknown field"),
        (key("$: k"), "has an unknown field"),
        (key("$"), "must be a mapping"),
        (key("name: k secret: $"), "s.yaml:8: "),
        (key("secret: \"$"), "s.yaml:"),
        (key("secret: *$"), "s.yaml:8: "),
        (key("secret: !!int $"), "s.yaml:8: "),
        (key("secret: @$"), "s.yaml:8: "),
    ] {
        let errors = load_file(&text, &[]).expect_err(&text);
        assert!(errors.contains(expected) && !errors.contains(&SECRET[..6]), "{text}\nexpected {expected}\n{errors}");
    }
}
