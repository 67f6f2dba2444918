//! Generated CRDs and operations, put to a real kube-apiserver and to stowage. See docs/testing.md.

use std::process::Command;

use tempfile::TempDir;

use crate::support::programs::{self, project};
use crate::support::*;

/// One test for both backends, so that kube-apiserver is asked once.
#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and Python with grpcio"]
async fn generated_operations_get_the_answers_of_kube_apiserver() {
    if programs::kube_apiserver().is_none() {
        return;
    }
    let recording = TempDir::new().unwrap();
    // More of this seed meets `oldSelf.value()` and an open difference, both in docs/differences.md.
    let size = ["--seed", "1", "--operations", "1000", "--crds", "16"];
    Finished::run(script("record.py").arg(recording.path()).args(size)).success();
    for backend in [Backend::Embedded, Backend::Etcd(Etcd::start())] {
        let server = backend.setup("").arg("-c").arg(recording.path().join("crds")).start();
        Finished::run(script("differential.py").arg(recording.path()).args(["--server", server.address()])).success();
    }
}

fn script(name: &str) -> Command {
    let mut command = Command::new(programs::python());
    command.arg("-B").arg(project("conformance").join(name));
    command
}
