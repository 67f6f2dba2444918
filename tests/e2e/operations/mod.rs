//! Health, metrics, traces, logs and shutdown.

mod etcd_user;
mod gzip;
mod health;
mod logs;
mod metrics;
mod resets;
mod shutdown;
mod stalled_log;
mod tls;
mod traces;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

/// The admin endpoints are on a socket in the server's own directory.
pub fn with_admin(setup: Setup) -> Setup {
    setup.arg("--admin-listen=unix:admin.sock")
}

fn configured(sections: &str) -> Setup {
    Setup::default().config(&format!("apiVersion: server.stowage.dev/v1\nkind: ServerConfiguration\n{sections}\n"))
}

/// The status and the body.
pub fn http(server: &Server, path: &str) -> (u16, String) {
    http_at(&server.setup().data_dir().with_file_name("admin.sock"), path)
}

fn http_at(socket: &std::path::Path, path: &str) -> (u16, String) {
    let (mut stream, mut response) = (UnixStream::connect(socket).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

pub async fn await_line(server: &Server, path: &str, line: &str) {
    eventually(line, async || http(server, path).1.lines().any(|it| it == line).then_some(())).await;
}

/// The value of a series in the text of `/metrics`.
pub fn sample(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn asking(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.to_owned() }
}

async fn check(server: &Server, service: &str) -> Result<ServingStatus, Code> {
    let answer = HealthClient::new(server.channel()).check(asking(service)).await;
    answer.map(|answer| answer.get_ref().status()).map_err(|error| error.code())
}

struct Statuses(tonic::Streaming<tonic_health::pb::HealthCheckResponse>);

impl Statuses {
    async fn of(server: &Server, service: &str) -> Self {
        Self(HealthClient::new(server.channel()).watch(asking(service)).await.unwrap().into_inner())
    }

    async fn next(&mut self) -> Result<ServingStatus, Code> {
        let message = tokio::time::timeout(PATIENCE, self.0.message()).await.expect("a change of health");
        message.map(|answer| answer.expect("a status").status()).map_err(|error| error.code())
    }
}
