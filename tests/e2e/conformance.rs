//! The recorded answers of kube-apiserver, in conformance/.

use std::process::Command;

use crate::support::programs::{self, project};
use crate::support::*;

on_every_backend!(ignore = "needs Python with grpcio"; stowage_gives_the_recorded_answers);

async fn stowage_gives_the_recorded_answers(backend: &Backend) {
    for cache in ["--watch-cache=true", "--watch-cache=false"] {
        let prefix = format!("default: {{prefix: /{}}}", cache.len());
        let server = backend.setup(&prefix).arg(cache).arg("-c").arg(project("conformance/crds")).start();
        Finished::run(replay().args(["--server", server.address()])).success();
    }
}

/// tests/http has the other backends.
#[tokio::test]
#[ignore = "needs PostgreSQL and Python with grpcio"]
async fn postgres_gives_them_over_http_too() {
    let (backend, port) = (Backend::Postgres(Postgres::start()), etcd::Port::claim());
    let address = format!("127.0.0.1:{}", port.number);
    let _server = backend.setup("").serve_arg(format!("--http-listen={address}")).start();
    Finished::run(replay().args(["--http", &address])).success();
}

#[test]
#[ignore = "needs kube-apiserver, etcd and Python with grpcio"]
fn kube_apiserver_gives_the_recorded_answers() {
    if programs::kube_apiserver().is_some() {
        Finished::run(replay().arg("--kube")).success();
    }
}

fn replay() -> Command {
    let mut command = Command::new(programs::python());
    command.arg("-B").arg(project("conformance/replay.py"));
    command
}
