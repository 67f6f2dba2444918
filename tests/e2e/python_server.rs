//! The real kubectl, against the API server in examples/python-server.

use std::process::Command;

use crate::support::programs::{self, project};
use crate::support::*;

on_every_backend!(ignore = "needs kubectl, and Python with aiohttp and grpcio"; kubectl_works);

async fn kubectl_works(backend: &Backend) {
    let Some(kubectl) = programs::kubectl() else { return };
    let server = backend.setup("").start();
    let mut pytest = Command::new(programs::python());
    pytest
        .args(["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"])
        .current_dir(project("examples/python-server"))
        .env("PYTHONPATH", project("clients/python/src"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("STOWAGE_TEST_KUBECTL", kubectl)
        .env("STOWAGE_TEST_ADDRESS", server.address());
    Finished::run(&mut pytest).success();
}
