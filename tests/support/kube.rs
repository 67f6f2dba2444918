//! A real kube-apiserver on a test's etcd, and kubectl for it. Both are killed on drop.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::etcd::Port;
use super::{Etcd, Finished, PATIENCE, eventually, programs, within};

const TOKEN: &str = "test-token";

pub struct Kube {
    /// A `kubectl proxy` and its address, so that a request needs neither TLS nor a new process.
    proxy: Option<(Running, String)>,
    server: Running,
    kubectl: PathBuf,
    port: Port,
    directory: TempDir,
}

impl Kube {
    /// With every API enabled. `None`, and the test is skipped, where there is no kube-apiserver.
    pub async fn start(etcd: &Etcd, flags: &[String]) -> Option<Self> {
        let all =
            ["--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true,CBORServingAndStorage=false"];
        Self::stock(&etcd.urls(), &[&all.map(str::to_owned), flags].concat()).await
    }

    /// With only the APIs and the features that are on by default, on whatever serves etcd's API at `urls`.
    pub async fn stock(urls: &[String], flags: &[String]) -> Option<Self> {
        let program = programs::kube_apiserver()?;
        let kubectl = std::env::var_os("STOWAGE_TEST_KUBECTL").map_or_else(|| "kubectl".into(), PathBuf::from);
        let (directory, port) = (TempDir::new().unwrap(), Port::claim());
        let key = rcgen::KeyPair::generate().unwrap();
        let tokens = format!("{TOKEN},admin,admin,system:masters\n");
        for (name, text) in [("sa.key", key.serialize_pem()), ("sa.pub", key.public_key_pem()), ("tokens", tokens)] {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let mut command = Command::new(program);
        command
            .current_dir(directory.path())
            .arg(format!("--etcd-servers={}", urls.join(",")))
            .arg(format!("--secure-port={}", port.number))
            .arg(format!("--service-account-issuer={}", port.url("https")))
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
            .args(["--cert-dir=.", "--token-auth-file=tokens", "--service-cluster-ip-range=192.0.2.0/24"])
            .args(["--service-account-key-file=sa.pub", "--service-account-signing-key-file=sa.key"])
            .arg("--disable-admission-plugins=NamespaceLifecycle,ServiceAccount")
            .args(flags)
            .stderr(File::create(directory.path().join("log")).unwrap());
        let mut kube = Self { proxy: None, server: Running::spawn(&mut command), kubectl, port, directory };
        eventually("kube-apiserver listens", async || {
            let has_ended = kube.server.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", fs::read_to_string(kube.directory.path().join("log")).unwrap());
            TcpStream::connect(("127.0.0.1", kube.port.number)).ok()
        })
        .await;
        let mut proxy = kube.spawn_kubectl(&["proxy", "--port=0"]);
        let address = proxy.line().rsplit(' ').next().unwrap().to_owned();
        kube.proxy = Some((proxy, address));
        // It makes thousands of calls first, and a test beside this one may take most of the machine.
        within(3 * PATIENCE, "kube-apiserver is ready", async || {
            tokio::time::sleep(Duration::from_millis(200)).await;
            (kube.request("GET", "/readyz", "").0 == 200).then_some(())
        })
        .await;
        Some(kube)
    }

    /// The standard output of a kubectl that must succeed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        Finished::run(&mut self.command(arguments)).success()
    }

    /// For a kubectl that goes on, such as a watch.
    pub fn spawn_kubectl(&self, arguments: &[&str]) -> Running {
        Running::spawn(self.command(arguments).stderr(Stdio::null()))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, &Value::Null)
    }

    /// The answer to a request that must succeed. A PATCH is a merge patch.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Value {
        let (code, answer) = self.request(method, path, &if body.is_null() { String::new() } else { body.to_string() });
        assert!((200..300).contains(&code), "{method} {path}: {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    /// `host:port`, where plain HTTP reaches it as an administrator.
    pub fn proxy_address(&self) -> &str {
        &self.proxy.as_ref().expect("the proxy runs").1
    }

    /// The HTTP code and the body of the answer.
    pub fn request(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let address = self.proxy_address();
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let head = format!("Host: {address}\r\nContent-Type: {content_type}\r\nContent-Length: {}", body.len());
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").expect("an HTTP answer");
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.kubectl);
        command
            .current_dir(self.directory.path())
            .args(["--kubeconfig=/dev/null", "--cache-dir=cache", "--certificate-authority=apiserver.crt"])
            .args(["--server", &self.port.url("https"), "--token", TOKEN])
            .args(arguments);
        command
    }
}

/// A program that is killed on drop.
pub struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Waits for the next line of its standard output. Empty once it has ended.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
