//! Finds the programs that `scripts/tools` provides: by their variable, or else on the `PATH`.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A path in the checkout.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn python() -> PathBuf {
    required("STOWAGE_TEST_PYTHON", "python3")
}

pub fn etcdutl() -> PathBuf {
    required("STOWAGE_TEST_ETCDUTL", "etcdutl")
}

pub fn grpcurl() -> PathBuf {
    required("STOWAGE_TEST_GRPCURL", "grpcurl")
}

pub fn kube_apiserver() -> Option<PathBuf> {
    optional("STOWAGE_TEST_KUBE_APISERVER", "kube-apiserver")
}

pub fn kubectl() -> Option<PathBuf> {
    optional("STOWAGE_TEST_KUBECTL", "kubectl")
}

pub fn etcdctl() -> Option<PathBuf> {
    optional("STOWAGE_TEST_ETCDCTL", "etcdctl")
}

pub fn promtool() -> Option<PathBuf> {
    optional("STOWAGE_TEST_PROMTOOL", "promtool")
}

pub fn kubeadm() -> Option<PathBuf> {
    optional("STOWAGE_TEST_KUBEADM", "kubeadm")
}

/// The `stowage` of the last release.
pub fn released() -> Option<PathBuf> {
    optional("STOWAGE_TEST_RELEASED", "the last release")
}

/// Not every machine can get these. Without one the caller returns early, which fails in CI.
fn optional(variable: &str, name: &str) -> Option<PathBuf> {
    let found = env::var_os(variable).map(PathBuf::from);
    if found.is_none() {
        assert!(env::var("CI").as_deref() != Ok("true"), "CI may not skip a test: {variable} is unset");
        // Not `eprintln!`, which is hidden when a test passes.
        let thread = std::thread::current();
        let notice = format!("SKIPPED {}: needs {name}\n", thread.name().unwrap_or("a test"));
        io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

fn required(variable: &str, name: &str) -> PathBuf {
    let on_path = || env::split_paths(&env::var_os("PATH")?).map(|path| path.join(name)).find(|path| path.is_file());
    let found = env::var_os(variable).map(PathBuf::from).or_else(on_path);
    found.unwrap_or_else(|| panic!("this test needs {name}: run scripts/test, or set {variable}"))
}
