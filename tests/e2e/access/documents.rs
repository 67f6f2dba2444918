//! ServerConfiguration and AuthorizationPolicy as files.

use super::*;

#[test]
fn a_fault_is_named_with_its_line() {
    let listener = |members: &str| format!("{SERVER}listeners: [{{{members}}}]");
    let rule = |members: &str| policy(&format!("{{identities: ['uid:1'], {members}}}"));
    for (text, expected) in [
        (listener("address: nowhere"), ":3: listeners[0].address: expected host:port"),
        (listener("address: 'unix:a', mode: 0660"), "listeners[0].mode: must be text"),
        (listener("address: 'a:1', mode: '0660'"), "is only for a Unix socket"),
        (listener("address: 'a:1', tls: {certFile: a}"), "tls.keyFile: is required"),
        (listener("address: 'a:1', tls: {certFile: a, keyFile: b, clientCAFile: ''}"), "tls.clientCAFile: is empty"),
        (listener("address: 'a:1', tls: {certFile: a, keyFile: b, clientCAFile: null}"), "tls.clientCAFile: is empty"),
        (listener("address: 'a:1', tls: null"), "listeners[0].tls: is empty"),
        (listener("address: 'a:1', proxy: null"), "listeners[0].proxy: is empty"),
        (listener("address: 'a:1', proxy: {mesh: istio, peers: [0.0.0.0/0]}"), "1 to 32 bits"),
        (listener("address: 'a:1', proxy: {mesh: istio, peers: ['*']}"), "is not an address"),
        (format!("{SERVER}---\n{SERVER}"), "there is already a ServerConfiguration"),
        (rule("verbs: [get], resources: [pods]"), ":4: rules[0].namespaces: needs at least one entry"),
        (rule("verbs: [get], resources: [pods], namespaces: ['*'], names: [a]"), "rules[0].names: unknown field"),
        (rule("verbs: [wacth], resources: [pods], namespaces: [a]"), r#"did you mean "watch""#),
        (rule("verbs: [get], resources: [Pods], namespaces: [a]"), "is not a resource"),
        (rule("verbs: [stats], resources: [pods], namespaces: [a]"), "stats acts on all namespaces"),
        (policy("{identities: [web], verbs: [discover]}"), "is not an identity"),
        (policy("").replace("stowage.dev", "stowage.io"), "did you mean server.stowage.dev/v1"),
    ] {
        let finished = Setup::default().config(&text).run(&["config", "check"]);
        assert!(finished.code == Some(1) && finished.stderr.contains(expected), "{text}: {finished:?}");
    }
}

#[test]
fn an_entry_that_can_match_nothing_is_a_warning() {
    let cases = [
        ("deployments", "a", r#"the nearest is "deployments.apps""#),
        ("widget.example.com", "a", r#"the nearest is "widgets.example.com""#),
        ("*.exmaple.com", "a", r#"the nearest is "*.example.com""#),
        ("secrets/stauts", "a", r#"did you mean "status""#),
        ("secrets/scale", "a", "has no subresource"),
        ("zones.example.org", "a", "is cluster-scoped"),
        ("secrets", "Shop", r#""Shop" is no namespace"#),
    ];
    let sound =
        ["*", "*.", "*/status", "widgets.example.com/*", "deployments.apps", "invoices.example.com", "*.later.dev"];
    let entries = cases.iter().map(|(resource, namespace, _)| (*resource, *namespace)).chain(sound.map(|it| (it, "a")));
    let rule = |(it, namespace)| {
        format!("{{identities: ['*'], verbs: [get], resources: ['{it}'], namespaces: [{namespace}]}}")
    };
    let rules = entries.map(rule).collect::<Vec<_>>().join(", ");
    let finished = Setup::default().test_kinds().config(&policy(&rules)).run(&["config", "check"]);
    assert_eq!((finished.code, finished.stderr.lines().count()), (Some(0), cases.len()), "{finished:?}");
    for (line, (.., expected)) in finished.stderr.lines().zip(cases) {
        assert!(line.contains(":4: rules[") && line.contains(expected), "{expected}: {line}");
    }
}

#[test]
fn a_check_reads_the_tls_files() {
    let mount = Mount::of(&Authority::new("ca"));
    mount.setup("").run(&["config", "check"]).success();
    fs::remove_file(mount.path("tls.key")).unwrap();
    let finished = mount.setup("").run(&["config", "check"]);
    assert!(finished.code == Some(1) && finished.stderr.contains("tls.key"), "{finished:?}");
}

#[test]
fn a_view_loads_again_to_the_same() {
    let mount = Mount::of(&Authority::new("ca"));
    let given = mount.setup("proxy: {mesh: istio, peers: [127.0.0.6/32]}");
    let view = given.config(&policy("{identities: ['*'], verbs: [discover]}")).run(&["config", "view"]).success();
    assert!(view.contains(mount.path("ca.crt").to_str().unwrap()) && view.contains("discover"), "{view}");
    assert_eq!(Setup::default().config(&view).run(&["config", "view"]).success(), view);
}

#[test]
fn a_view_keeps_that_a_socket_behind_a_proxy_serves_anyone() {
    let listener = "{address: 'unix:a', proxy: {mesh: istio, peers: ['uid:1337']}, allowUnauthenticated: true}";
    let view = Setup::default().config(&format!("{SERVER}listeners: [{listener}]")).run(&["config", "view"]).success();
    assert!(view.contains("allowUnauthenticated: true"), "{view}");
}

#[test]
fn a_listener_off_loopback_must_authenticate_its_clients() {
    let mount = Mount::of(&Authority::new("ca"));
    let tls_alone = Setup::default().arg("--tls-cert-file").arg(mount.path("tls.crt"));
    for setup in [Setup::default(), tls_alone.arg("--tls-private-key-file").arg(mount.path("tls.key"))] {
        let finished = setup.arg("--listen=0.0.0.0:0").fail_to_start();
        assert!(finished.code == Some(1) && finished.stderr.contains("--allow-unauthenticated"), "{finished:?}");
    }
    for (more, is_sound) in [("", false), ("allowUnauthenticated: true", true)] {
        let setup = Setup::default().config(&format!("{SERVER}listeners: [{{address: '0.0.0.0:0', {more}}}]"));
        assert_eq!(setup.run(&["config", "check", "--strict"]).code == Some(0), is_sound);
    }
}

#[test]
fn a_listener_off_loopback_that_authenticates_needs_a_policy_too() {
    let mount = Mount::of(&Authority::new("ca"));
    let [cert, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|name| mount.path(name));
    let tls = format!("tls: {{certFile: {cert:?}, keyFile: {key:?}, clientCAFile: {ca:?}}}");
    for means in [&tls, "proxy: {mesh: istio, peers: [127.0.0.6]}"] {
        let at =
            |host: &str| Setup::default().config(&format!("{SERVER}listeners: [{{address: '{host}:0', {means}}}]"));
        let is_sound = |setup: Setup| setup.run(&["config", "check", "--strict"]).code == Some(0);
        for (host, is_loopback) in
            [("0.0.0.0", false), ("stowage.example", false), ("[::1]", true), ("localhost", true)]
        {
            assert_eq!(is_sound(at(host)), is_loopback, "{host} {means}");
            assert!(is_sound(at(host).config(&policy(""))), "{host} {means}");
        }
        let finished = at("0.0.0.0").arg("--listen=0.0.0.0:0").fail_to_start();
        assert!(finished.code == Some(1) && finished.stderr.contains("give a policy"), "{finished:?}");
        drop(at("0.0.0.0").arg("--listen=0.0.0.0:0").config(&policy("")).start());
    }
}

#[tokio::test]
async fn no_authentication_is_dropped_without_a_word() {
    let mount = Mount::of(&Authority::new("ca"));
    let kept = mount.setup("").start().log();
    assert!(kept.contains(r#"security="mutual TLS""#) && !kept.contains("--listen drops"), "{kept}");
    let listener = "{address: 'localhost:0', proxy: {mesh: istio, peers: [127.0.0.6]}}";
    let dropped = Setup::default().config(&format!("{SERVER}listeners: [{listener}]")).start().log();
    assert!(dropped.contains("--listen drops") && dropped.contains("no authentication"), "{dropped}");

    let flags = ["serve", "--listen=unix:socket", "--tls-cert-file=a", "--tls-private-key-file=b"];
    let unused = Setup::default().run(&flags);
    assert!(unused.code == Some(2) && unused.stderr.contains("has no TLS"), "{unused:?}");
}

#[tokio::test]
async fn the_configured_listeners_are_served_with_their_modes() {
    let directory = TempDir::new().unwrap();
    let (home, file) = (directory.path().display(), directory.path().join("server.yaml"));
    let listeners = format!("[{{address: 'unix:{home}/own'}}, {{address: 'unix:{home}/shared', mode: '0660'}}]");
    fs::write(&file, format!("{SERVER}listeners: {listeners}\nadmin: {{address: 'unix:{home}/admin'}}")).unwrap();
    let flags = [format!("--config={}", file.display()), format!("--data-dir={home}/data")];
    let server = stowage::Server::start(flags).await.unwrap();
    let modes = ["own", "shared", "admin"].map(|name| directory.path().join(name).metadata().unwrap().mode() & 0o777);
    assert_eq!((server.addresses().len(), modes), (2, [0o600, 0o660, 0o600]));
    server.shutdown().await;
}
