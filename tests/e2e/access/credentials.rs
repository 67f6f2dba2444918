//! Which clusters get the default cluster's password and client certificate.

use super::*;

const AUTH: &str = "auth: {usernameFile: user, passwordFile: password}";
const TLS: &str = "tls: {caFile: ca.crt, certFile: client.crt, keyFile: client.key}";
const OVERRIDE: &str = "--etcd-servers-overrides=/events#https://127.0.0.1:2";

/// How many clusters have the password, and how many the certificate. `None` if the configuration is refused.
fn holders(default: &str, other: Option<&str>, flags: &[&str]) -> Option<[usize; 2]> {
    let mut clusters = vec![format!("{{name: a, etcd: {{servers: ['https://127.0.0.1:1'], {default}}}}}")];
    clusters.extend(other.map(|it| format!("{{name: b, etcd: {{servers: ['{it}']}}}}")));
    let rules = other.map_or("", |_| "default: {cluster: a}\noverrides: [{resource: events, cluster: b}]");
    let setup = flags.iter().fold(Setup::default().config(&storage_configuration(&clusters, rules)), Setup::arg);
    let view = setup.run(&["config", "view"]);
    if view.stderr.contains("client certificate is not shown to other servers") {
        return None;
    }
    let view = view.success();
    Some(["passwordFile", "keyFile"].map(|field| view.matches(field).count()))
}

#[test]
fn a_credential_goes_only_to_the_servers_that_it_was_given_for() {
    let login = ["--etcd-username-file=user", "--etcd-password-file=password"];
    let certificate = ["--etcd-certfile=client.crt", "--etcd-keyfile=client.key"];
    let both = format!("{AUTH}, {TLS}");
    for (default, other, flags, expected) in [
        (AUTH, Some("https://127.0.0.1:2"), &[][..], Some([1, 0])),
        (&both, Some("http://127.0.0.1:2"), &[], Some([1, 1])),
        (&both, Some("https://127.0.0.1:1"), &[], Some([2, 2])),
        (TLS, Some("https://127.0.0.1:2"), &[], None),
        (TLS, Some("127.0.0.1:2"), &[], None),
        ("", Some("https://127.0.0.1:2"), &login, Some([1, 0])),
        ("", Some("https://127.0.0.1:2"), &certificate, None),
        (AUTH, None, &[OVERRIDE], Some([1, 0])),
        (TLS, None, &[OVERRIDE], None),
        ("", None, &[&[OVERRIDE][..], &login, &certificate].concat(), Some([2, 2])),
    ] {
        assert_eq!(holders(default, other, flags), expected, "{default} {other:?} {flags:?}");
    }
}
