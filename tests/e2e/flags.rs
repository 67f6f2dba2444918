//! kube-apiserver's flags, kubeadm's file, an etcd login, and the admin endpoints.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use api::EventType::Added;
use etcd_client::{Client, ConnectOptions, Permission};
use tempfile::TempDir;

use crate::support::*;

const STORAGE: &str = "apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\n";
const PASSWORD: &str = "correct horse";
const ENCRYPTION: &str = "{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: \
    [{resources: [secrets], providers: [{aescbc: {keys: [{name: k, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]}";

fn flagged(flags: &str) -> Setup {
    flags.split_whitespace().fold(Setup::default(), Setup::arg)
}

fn kubeadm_file(version: &str, body: &str) -> String {
    format!("apiVersion: kubeadm.k8s.io/{version}\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n{body}\n")
}

fn explain(setup: &Setup, resource: &str) -> Value {
    serde_json::from_str(&setup.run(&["explain", resource, "-o", "json"]).success()).unwrap()
}

fn view(setup: &Setup) -> String {
    setup.run(&["config", "view", "--data-dir=/data"]).success()
}

#[test]
fn flags_mean_what_a_storage_configuration_can_say() {
    for (flags, rules) in [
        ("--etcd-prefix=x --etcd-prefix=a/b/", "default: {prefix: /a/b}"),
        ("--storage-media-type=application/yaml", "default: {mediaType: application/yaml}"),
        ("--event-ttl=.5h1m1.5s", "overrides: [{resource: events, ttl: 1861s}]"),
        ("--event-ttl=0", "overrides: [{resource: events, ttl: 0}]"),
        ("", "overrides: [{resource: events, ttl: 1h}]"),
        ("--runtime-config=apps/v1=false,api/v1=0 --runtime-config=apps/v1", "storageDisabled: [v1]"),
        ("--runtime-config=batch/v1/jobs,batch/v1=false", "storageDisabled: [batch/v1/cronjobs]"),
        ("--runtime-config=api/ga=true,api/all=false,api/alpha=true,api/beta=true", ""),
        (
            "--etcd-servers=a/,b:1 --etcd-servers=c --etcd-cafile=/ca --etcd-compaction-interval=0 \
             --etcd-servers-overrides=/pods#d;e,apps/deployments#d;e",
            "clusters:\n- {name: default, etcd: {servers: [a, 'b:1', c], tls: {caFile: /ca}, compactionInterval: 0}}\n\
             - {name: etcd-override-0, etcd: {servers: [d, e], compactionInterval: 0}}\ndefault: {cluster: default}\n\
             overrides: [{resource: pods, cluster: etcd-override-0}, {resource: deployments.apps, cluster: etcd-override-0}]",
        ),
    ] {
        assert_eq!(view(&flagged(flags)), view(&Setup::default().config(&format!("{STORAGE}{rules}"))), "{flags}");
    }
}

#[test]
fn flags_beat_files_and_explain_names_them() {
    let rules = "default: {prefix: /file, mediaType: application/json}\nstorageDisabled: [example.com/v1]\n\
                 overrides: [{resource: widgets.example.com, cluster: default}]";
    let setup = flagged(
        "--etcd-prefix=flag --storage-media-type=application/cbor --etcd-servers-overrides=example.com/widgets#b \
         --runtime-config=api/ga=true",
    );
    let setup = setup.test_kinds().config(&format!("{STORAGE}{rules}"));
    let route = explain(&setup, "widgets.example.com");
    assert_eq!(route["prefix"], json!({"value": "/flag", "source": "flag --etcd-prefix"}));
    assert_eq!(route["mediaType"], json!({"value": "application/cbor", "source": "flag --storage-media-type"}));
    assert_eq!(route["cluster"]["source"], "flag --etcd-servers-overrides");
    assert_eq!(route["endpoints"], json!(["http://b:2379"]));
    assert!(!view(&setup).contains("storageDisabled"));
    let route = explain(&flagged("--runtime-config=api/all=false,events.k8s.io/v1"), "events");
    assert_eq!(route["storedAs"]["value"], "events.events.k8s.io");
}

#[test]
fn a_wrong_flag_or_kubeadm_file_is_refused_with_its_cause() {
    let file = |version, body| Setup::default().config(&kubeadm_file(version, body));
    for (setup, expected) in [
        (flagged("--etcd-servers-overrides=/registry/events#B"), "/events#B;C"),
        (flagged("--etcd-servers-overrides=/events#B,C"), "/events#B;C"),
        (flagged("--etcd-servers="), "--etcd-servers: needs at least one endpoint"),
        (flagged("--etcd-servers=a --etcd-certfile=c"), "go together"),
        (flagged("--etcd-servers=a --etcd-password-file=p"), "go together"),
        (flagged("--event-ttl=1d"), "--event-ttl: \"1d\" is not a duration"),
        (flagged("--runtime-config=apps/v1=no"), "must be true or false"),
        (flagged("--encryption-provider-config=absent"), "cannot be read"),
        (file("v1beta2", ""), "has to be converted"),
        (file("v1beta3", "apiServer:\n  extraArgs:\n    event-ttl: 1h\n    event-ttl: 2h"), ".yaml:7: "),
        (file("v1beta4", "").config(&format!("{STORAGE}clusters: [{{name: a, embedded: {{}}}}]")), "kubeadm file"),
    ] {
        let refused = setup.run(&["explain", "pods"]);
        assert!(refused.code == Some(1) && refused.stderr.contains(expected), "{expected}: {refused:?}");
    }
}

#[test]
fn an_absent_encryption_file_of_kubeadm_stops_only_a_server() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("keys.yaml");
    let body = format!(
        "newer: 1\netcd: {{external: {{endpoints: {:?}}}}}\napiServer: {{extraArgs: {{encryption-provider-config: {path:?}}}}}",
        Etcd::stopped().urls()
    );
    let setup = Setup::default().config(&kubeadm_file("v1beta3", &body));
    let shown = setup.run(&["config", "view"]);
    assert!(shown.stderr.contains("keys.yaml cannot be read") && shown.stderr.contains("newer: unknown"), "{shown:?}");
    shown.success();
    assert!(setup.fail_to_start().stderr.contains("keys.yaml cannot be read"));
    fs::write(&path, ENCRYPTION).unwrap();
    let source = explain(&setup, "secrets")["encryption"]["source"].to_string();
    assert!(source.contains("--encryption-provider-config"), "{source}");
}

#[test]
#[ignore = "needs kubeadm"]
fn a_kubeadm_file_means_the_flags_that_kubeadm_generates() {
    let Some(kubeadm) = programs::kubeadm() else { return };
    for (version, address, body) in [
        ("v1beta4", "192.0.2.1", ""),
        ("v1beta4", "2001:db8::1", "certificatesDir: /certs/\nnetworking: {serviceSubnet: 'fd00::/112'}"),
        ("v1beta3", "192.0.2.1", "etcd: {local: {extraArgs: {advertise-client-urls: 'https://a:1,https://b:2'}}}"),
        (
            "v1beta3",
            "192.0.2.1",
            "etcd: {external: {endpoints: ['https://a:1', 'https://b:2/'], caFile: /ca, certFile: /c, keyFile: /k}}\n\
             apiServer: {extraArgs: {etcd-prefix: other, etcd-cafile: /ca2, event-ttl: 2h, runtime-config: v1=false}}",
        ),
        (
            "v1beta4",
            "192.0.2.1",
            "apiServer: {extraArgs: [{name: etcd-servers-overrides, value: '/pods#https://p:1'}, \
             {name: etcd-servers-overrides, value: '/events#https://e:1;https://e:2'}, {name: etcd-prefix, value: /z}, \
             {name: etcd-prefix, value: /a}, {name: etcd-servers, value: 'https://s:1'}]}",
        ),
    ] {
        let text = format!(
            "{}---\napiVersion: kubeadm.k8s.io/{version}\nkind: InitConfiguration\n\
             localAPIEndpoint: {{advertiseAddress: '{address}'}}\nnodeRegistration: {{name: node, criSocket: 'unix:///none'}}\n",
            kubeadm_file(version, body)
        );
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("kubeadm.yaml"), &text).unwrap();
        // With the release, the address and the runtime's socket given, kubeadm looks nothing up.
        let mut command = Command::new(&kubeadm);
        command.args(["init", "phase", "control-plane", "apiserver", "--dry-run", "--config=kubeadm.yaml"]);
        command.current_dir(directory.path()).env("KUBEADM_INIT_DRYRUN_DIR", directory.path());
        Finished::run(&mut command).success();
        let manifest = fs::read_to_string(directory.path().join("kube-apiserver.yaml")).unwrap();
        let words = manifest.lines().filter_map(|line| line.trim().strip_prefix("- "));
        let flags = words.filter(|word| ["--etcd-", "--event-", "--runtime-"].iter().any(|it| word.starts_with(it)));
        assert_eq!(view(&Setup::default().config(&text)), view(&flags.fold(Setup::default(), Setup::arg)), "{body}");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_login_is_renewed_for_calls_and_watches_and_its_password_is_never_shown() {
    let etcd = Etcd::builder().flag("--bcrypt-cost=4").start();
    let mut root = Client::connect(etcd.urls(), None).await.unwrap();
    for user in ["root", "stowage"] {
        root.role_add(user).await.unwrap();
        root.user_add(user, PASSWORD, None).await.unwrap();
        root.user_grant_role(user, user).await.unwrap();
    }
    root.role_grant_permission("stowage", Permission::read_write("/registry/").with_prefix()).await.unwrap();
    root.auth_enable().await.unwrap();
    let mut root = Client::connect(etcd.urls(), Some(ConnectOptions::new().with_user("root", PASSWORD))).await.unwrap();

    let directory = TempDir::new().unwrap();
    let (user, password) = (directory.path().join("username"), directory.path().join("password"));
    fs::write(&user, "stowage\n").unwrap();
    fs::write(&password, "wrong horse").unwrap();
    let setup = flagged(&format!("--watch-cache=false --etcd-servers={}", etcd.urls()[0])).test_kinds();
    let server = setup.arg("--etcd-username-file").arg(&user).arg("--etcd-password-file").arg(&password).start();
    let widgets = server.objects(WIDGETS);
    let refused = widgets.list().await.err().unwrap();
    assert!(refused.message().contains("authentication failed") && !refused.message().contains("horse"), "{refused}");

    fs::write(&password, format!("{PASSWORD}\r\n")).unwrap();
    eventually("the right password is used", async || widgets.list().await.ok()).await;
    let mut early = widgets.watch("").await.unwrap();
    // Setting a password ends the user's tokens.
    root.user_change_password("stowage", PASSWORD).await.unwrap();
    widgets.add("a", json!({})).await;
    early.expect(Added, "a").await;
    let version = version_of(&widgets.get("a").await.unwrap()).to_owned();
    root.user_change_password("stowage", PASSWORD).await.unwrap();
    let mut late = widgets.watch(&version).await.unwrap();
    widgets.add("b", json!({})).await;
    late.expect(Added, "b").await;
    early.expect(Added, "b").await;
    let backends = server.catalog().list_backends(api::ListBackendsRequest {}).await.unwrap().into_inner().backends;
    assert!(backends[0].healthy, "{backends:?}");
    drop((early, late));
    assert!(!server.stop("KILL").stderr.contains("horse"));
}

#[tokio::test]
async fn the_admin_endpoints_tell_health_and_metrics() {
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("admin");
    let _server = flagged(&format!("--admin-listen=unix:{}", socket.display())).start();
    let get = |path: &str| {
        let (mut stream, mut response) = (UnixStream::connect(&socket).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    };
    eventually("it is ready", async || get("/readyz").contains(" 200 ").then_some(())).await;
    for (path, expected) in [
        ("/livez", " 200 "),
        ("/other", " 404 "),
        ("/metrics", "\nstowage_config_reloads_total{result=\"failure\"} 0\n"),
        ("/metrics", "\nstowage_config_last_reload_successful 1\n"),
        ("/metrics", "\nstowage_unusable_crds 0\n"),
    ] {
        assert!(get(path).contains(expected), "{}", get(path));
    }
}
