//! Certificates as `openssl` and etcd make them: what Go takes is taken, and a refusal is in plain words.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::etcd::Port;
use crate::support::kube::Running;
use crate::support::*;

const EC: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve";
const LOCAL: &str = "-addext subjectAltName=IP:127.0.0.1";

/// Each certificate is `NAME.crt`, with its key in `NAME.key`.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        files.self_signed("own", &format!("-nodes -newkey rsa:2048 {LOCAL}"));
        files.self_signed("p521", &format!("{EC}:P-521 {LOCAL}"));
        files.self_signed("ca", &format!("{EC}:P-256"));
        files.signed("leaf", "ca", LOCAL, "-copy_extensions copy");
        files.signed("v1", "ca", "", "");
        files
    }

    fn openssl(&self, words: &str) {
        Finished::run(Command::new("openssl").current_dir(&self.0).args(words.split_whitespace())).success();
    }

    fn self_signed(&self, name: &str, more: &str) {
        self.openssl(&format!("req -x509 -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"));
    }

    fn signed(&self, name: &str, issuer: &str, asking: &str, signing: &str) {
        self.openssl(&format!("req {EC}:P-256 -subj /CN={name} -keyout {name}.key -out request {asking}"));
        self.openssl(&format!("x509 -req -in request -CA {issuer}.crt -CAkey {issuer}.key -out {name}.crt {signing}"));
    }

    fn flags(&self, flags: [&str; 3], own: &str, trusted: &str) -> Setup {
        let files = [format!("{own}.crt"), format!("{own}.key"), format!("{trusted}.crt")];
        flags
            .iter()
            .zip(files)
            .fold(Setup::default(), |setup, (flag, file)| setup.arg(flag).arg(self.0.path().join(file)))
    }

    fn serve(&self, own: &str, trusted: &str) -> Server {
        self.flags(["--tls-cert-file", "--tls-private-key-file", "--client-ca-file"], own, trusted).start()
    }

    fn call(&self, server: &Server, own: &str, trusted: &str) -> Finished {
        let client = self.flags(["--client-certificate", "--client-key", "--certificate-authority"], own, trusted);
        client.run(&["backends", "--server", server.address()])
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_listener_and_a_command_take_what_go_takes() {
    let files = Files::new();
    files.signed("under-p521", "p521", LOCAL, "-copy_extensions copy");
    files.signed("sha512", "ca", LOCAL, "-copy_extensions copy -sha512");
    let unusual =
        format!("{LOCAL} -addext extendedKeyUsage=anyExtendedKeyUsage -addext certificatePolicies=critical,1.2.3.4");
    files.signed("unusual", "ca", &unusual, "-copy_extensions copy");
    files.signed("middle", "ca", "-addext basicConstraints=CA:true", "-copy_extensions copy");
    files.signed("chained", "middle", "", "");
    let read = |name: &str| std::fs::read(files.0.path().join(format!("{name}.crt"))).unwrap();
    std::fs::write(files.0.path().join("chained.crt"), ["chained", "ca", "middle"].map(read).concat()).unwrap();
    for (server, its_ca, client, their_ca) in [
        ("sha512", "ca", "chained", "ca"),
        ("unusual", "ca", "unusual", "ca"),
        ("own", "own", "own", "own"),
        ("p521", "p521", "p521", "p521"),
        ("leaf", "leaf", "leaf", "leaf"),
        ("leaf", "ca", "v1", "ca"),
        ("under-p521", "p521", "under-p521", "p521"),
    ] {
        let called = files.call(&files.serve(server, their_ca), client, its_ca);
        assert_eq!(called.code, Some(0), "{server} and {client}: {called:?}");
    }
}

#[test]
#[ignore = "needs openssl"]
fn names_dates_and_signatures_are_still_checked() {
    let files = Files::new();
    files.self_signed("far", &format!("{EC}:P-256 -addext subjectAltName=DNS:far.example.com"));
    files.signed("expired", "ca", LOCAL, "-copy_extensions copy -days -1");
    files.signed("client", "ca", &format!("{LOCAL} -addext extendedKeyUsage=clientAuth"), "-copy_extensions copy");
    files.signed("of-leaf", "leaf", LOCAL, "-copy_extensions copy");
    files.signed("old-ca", "ca", "-addext basicConstraints=CA:true", "-copy_extensions copy -days -1");
    files.signed("of-old-ca", "old-ca", LOCAL, "-copy_extensions copy");
    files
        .self_signed("narrow", &format!("{EC}:P-256 -addext nameConstraints=critical,permitted;IP:10.0.0.0/255.0.0.0"));
    files.signed("of-narrow", "narrow", LOCAL, "-copy_extensions copy");
    for (server, trusted, why) in [
        ("of-leaf", "leaf", "is not that of a CA"),
        ("of-old-ca", "old-ca", "expired on"),
        ("of-narrow", "narrow", "may not sign for"),
        ("far", "far", "is not valid for 127.0.0.1"),
        ("v1", "ca", "has no subjectAltName"),
        ("expired", "expired", "expired on"),
        ("expired", "ca", "expired on"),
        ("client", "client", "lacks the usage serverAuth"),
        ("own", "ca", "unknown authority"),
    ] {
        let said = files.call(&files.serve(server, "ca"), "v1", trusted).stderr;
        assert!(said.contains(why), "{server} under {trusted}: {said}");
    }

    files.openssl(&format!("req -x509 {EC}:P-256 -subj /CN=ca -keyout namesake.key -out namesake.crt"));
    files.signed("v1-of-namesake", "namesake", "", "");
    files.signed("v1-expired", "ca", "", "-days -1");
    files.signed("v1-of-leaf", "leaf", "", "");
    for (trusted, client) in
        [("ca", "v1-of-namesake"), ("ca", "v1-expired"), ("leaf", "v1-of-leaf"), ("leaf", "v1"), ("own", "p521")]
    {
        let called = files.call(&files.serve("own", trusted), client, "own");
        assert!(called.code == Some(1) && called.stderr.contains("--client-certificate"), "{client}: {called:?}");
    }
}

#[tokio::test]
#[ignore = "needs etcd and openssl"]
async fn an_etcd_is_reached_with_each_of_them_and_config_check_names_a_bad_one() {
    let files = Files::new();
    let path = |name: &str, ending| files.0.path().join(format!("{name}.{ending}"));
    let flags = ["--etcd-certfile", "--etcd-keyfile", "--etcd-cafile"];
    for (server, client, their_ca) in [("own", "v1", "ca"), ("p521", "p521", "p521")] {
        let etcd = Etcd::builder().tls(&path(server, "crt"), &path(server, "key"), &path(their_ca, "crt")).start();
        let setup = files.flags(flags, client, server).arg("--etcd-servers").arg(&etcd.urls()[0]);
        setup.run(&["config", "check"]).success();
        let server = setup.test_kinds().start();
        let widgets = server.objects(WIDGETS);
        // In a debug build, a handshake with P-521 can outlast the first probe.
        eventually("etcd answers", async || widgets.list().await.ok()).await;
        widgets.add("a", json!({})).await;
    }
    files.self_signed("lists", "-nodes -newkey rsa:2048 -addext crlDistributionPoints=critical,URI:http://ca.example/crl -addext subjectAltName=IP:127.0.0.1");
    let with_attributes = [b"friendlyName: M\xfcller\n".to_vec(), std::fs::read(path("lists", "crt")).unwrap()];
    std::fs::write(path("lists", "crt"), with_attributes.concat()).unwrap();
    let etcd = Etcd::builder().tls(&path("lists", "crt"), &path("lists", "key"), &path("lists", "crt")).start();
    let setup = files.flags(flags, "lists", "lists").arg("--etcd-servers").arg(&etcd.urls()[0]);
    setup.test_kinds().start().objects(WIDGETS).add("a", json!({})).await;
    files.self_signed("short", "-nodes -newkey rsa:1024");
    let checked = files.flags(flags, "short", "ca").arg("--etcd-servers=https://127.0.0.1:1").run(&["config", "check"]);
    assert!(checked.code == Some(1) && checked.stderr.contains("RSA of 2048"), "{checked:?}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_etcd_on_a_socket_or_with_auto_tls_is_reached() {
    let (directory, port, peer) = (TempDir::new().unwrap(), Port::claim(), Port::claim());
    let socket = directory.path().join("etcd.sock:0");
    let urls = format!("{},unix://etcd.sock:0", port.url("https"));
    let mut etcd = Command::new(std::env::var_os("STOWAGE_TEST_ETCD").unwrap_or("etcd".into()));
    etcd.current_dir(&directory).env("ETCD_UNSUPPORTED_ARCH", "arm64").stderr(Stdio::null());
    etcd.args(["--auto-tls", "--data-dir=data", "--listen-client-urls", &urls, "--advertise-client-urls", &urls]);
    let _etcd = Running::spawn(etcd.args(["--listen-peer-urls", &peer.url("http")]));
    eventually("etcd listens", async || socket.exists().then_some(())).await;

    let ca = directory.path().join("data/fixtures/client/cert.pem");
    let kubeadm = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\netcd: {{external: {{endpoints: ['unix://{}']}}}}",
        socket.display()
    );
    for (name, setup) in [
        ("flag", Setup::default().arg(format!("--etcd-servers=unix://{}", socket.display()))),
        ("kubeadm", Setup::default().config(&kubeadm)),
        (
            "auto-tls",
            Setup::default().arg(format!("--etcd-servers={}", port.url("https"))).arg("--etcd-cafile").arg(ca),
        ),
    ] {
        let server = setup.arg(format!("--etcd-prefix=/{name}")).test_kinds().start();
        let widgets = server.objects(WIDGETS);
        let mut watcher = eventually("etcd answers", async || widgets.watch("").await.ok()).await;
        widgets.add(name, json!({})).await;
        watcher.expect(api::EventType::Added, name).await;
    }
}
