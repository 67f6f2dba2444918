//! The recorded answers of kube-apiserver, in conformance/.

use std::process::Command;

use crate::support::programs::{self, project};
use crate::support::*;

on_both_backends!(ignore = "needs Python with grpcio"; stowage_gives_the_recorded_answers);

async fn stowage_gives_the_recorded_answers(backend: &Backend) {
    for cache in ["--watch-cache=true", "--watch-cache=false"] {
        let prefix = format!("default: {{prefix: /{}}}", cache.len());
        let server = backend.setup(&prefix).arg(cache).arg("-c").arg(project("conformance/crds")).start();
        Finished::run(replay().args(["--server", server.address()])).success();
    }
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
