//! Generated CRDs and operations, put to a real kube-apiserver and to stowage. See docs/internals/testing.md.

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
    // More of this seed meets kube-apiserver's fault with `oldSelf.value()`: see docs/reference/differences.md.
    let size = ["--seed", "1", "--operations", "1200", "--crds", "16"];
    Finished::run(script("record.py").arg(recording.path()).args(size)).success();
    for cache in ["--watch-cache=true", "--watch-cache=false"] {
        for backend in [Backend::Embedded, Backend::Etcd(Etcd::start())] {
            let server = backend.setup("").arg(cache).arg("-c").arg(recording.path().join("crds")).start();
            Finished::run(script("differential.py").arg(recording.path()).args(["--server", server.address()]))
                .success();
        }
    }
}

/// kube-apiserver fails at both, so no recorded case can hold this.
#[tokio::test]
async fn a_delete_that_drops_the_last_finalizer_honours_dry_run_and_its_precondition() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let mut object = WIDGETS.object("a", json!({"size": 1}));
    object["metadata"]["finalizers"] = json!(["orphan"]);
    let created = widgets.create(&object).await.unwrap();
    let resource_version = created["metadata"]["resourceVersion"].as_str().unwrap();
    for dry_run in [true, false] {
        let options = api::DeleteOptions {
            preconditions: Some(api::Preconditions { resource_version: resource_version.into(), ..Default::default() }),
            propagation: api::Propagation::Background.into(),
            dry_run,
            document: None,
        };
        let answer = widgets.delete_with("a", options).await.unwrap();
        assert!(answer.deleted);
        assert_eq!(parse(answer.object)["spec"], created["spec"]);
        assert_eq!(widgets.get("a").await.is_ok(), dry_run);
    }
}

fn script(name: &str) -> Command {
    let mut command = Command::new(programs::python());
    command.arg("-B").arg(project("conformance").join(name));
    command
}
