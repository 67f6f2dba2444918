//! A server whose standard error is a pipe that nobody reads.

use std::process::{Child, Command, Stdio};

use stowage::api::storage_client::StorageClient;
use tempfile::TempDir;
use tonic::transport::Endpoint;

use super::*;

/// Knows the caller, so that its denials name the objects.
const POLICY: &str = "{apiVersion: server.stowage.dev/v1, kind: AuthorizationPolicy, metadata: {name: a}, \
    rules: [{identities: ['uid:UID'], verbs: [discover]}]}";

struct Unread {
    child: Child,
    directory: TempDir,
}

impl Unread {
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let uid = std::os::unix::fs::MetadataExt::uid(&directory.path().metadata().unwrap());
        std::fs::write(directory.path().join("policy.yaml"), POLICY.replace("UID", &uid.to_string())).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
        command.args(["serve", "--config=policy.yaml", "--listen=unix:calls", "--admin-listen=unix:admin"]);
        let child = command.current_dir(&directory).env_remove("STOWAGE_LOG").stderr(Stdio::piped()).spawn().unwrap();
        let server = Self { child, directory };
        eventually("it listens", async || UnixStream::connect(server.directory.path().join("admin")).ok()).await;
        server
    }

    /// Each has a line of about 2 KiB.
    async fn deny(&self, calls: usize) {
        let endpoint = Endpoint::from_shared(format!("unix:{}/calls", self.directory.path().display())).unwrap();
        let mut client = StorageClient::new(endpoint.timeout(PATIENCE).connect_lazy());
        let [resource, subresource, namespace, name] = ["a", "b", "c", "d"].map(|it| it.repeat(512));
        let request = api::GetRequest { resource, subresource, namespace, name, ..Default::default() };
        for _ in 0..calls {
            client.get(request.clone()).await.refused("Forbidden");
        }
    }

    fn dropped_lines(&self) -> usize {
        let metrics = http_at(&self.directory.path().join("admin"), "/metrics").1;
        sample(&metrics, "stowage_log_lines_dropped_total").unwrap() as usize
    }

    fn terminate(&self) {
        Finished::run(Command::new("sh").args(["-c", &format!("kill -TERM {}", self.child.id())])).success();
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[tokio::test]
async fn it_serves_and_stops() {
    let mut server = Unread::start().await;
    server.deny(100).await;
    assert_eq!(server.dropped_lines(), 0);
    server.terminate();
    assert!(eventually("it ends", async || server.child.try_wait().unwrap()).await.success());
}

#[tokio::test]
async fn each_line_is_written_before_the_exit_or_counted() {
    const CALLS: usize = 2200;
    let mut server = Unread::start().await;
    server.deny(CALLS).await;
    let dropped = server.dropped_lines();
    server.terminate();
    let mut stderr = server.child.stderr.take().unwrap();
    let log = tokio::task::spawn_blocking(move || std::io::read_to_string(&mut stderr)).await.unwrap().unwrap();
    assert!(dropped > 0 && log.contains("lines of the log"), "{dropped} dropped");
    assert_eq!(log.matches("Forbidden").count() + dropped, CALLS);
}
