//! Takes an etcd of one member back to an earlier state, as an operator does.

use std::io::Write;
use std::process::Command;

use tempfile::NamedTempFile;

use super::{Etcd, Finished, programs};

pub struct EtcdSnapshot {
    file: NamedTempFile,
    peer: String,
}

impl EtcdSnapshot {
    pub async fn take(etcd: &Etcd) -> Self {
        let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
        let peer = client.member_list().await.unwrap().members()[0].peer_urls()[0].clone();
        let (mut parts, mut file) = (client.snapshot().await.unwrap(), NamedTempFile::new().unwrap());
        while let Some(part) = parts.message().await.unwrap() {
            file.write_all(part.blob()).unwrap();
        }
        Self { file, peer }
    }

    pub fn path(&self) -> &std::path::Path {
        self.file.path()
    }

    /// The cluster comes back at its old address, and with its old ID.
    pub fn restore(&self, etcd: &mut Etcd) {
        self.restore_with(etcd, &[]);
    }

    /// `flags` are further ones of `etcdutl snapshot restore`.
    pub fn restore_with(&self, etcd: &mut Etcd, flags: &[&str]) {
        etcd.wipe(0);
        let mut restore = Command::new(programs::etcdutl());
        restore
            .args(["snapshot", "restore", "--name=m0"])
            .arg(self.file.path())
            .arg("--data-dir")
            .arg(etcd.data_dir(0));
        restore.arg(format!("--initial-cluster=m0={}", self.peer)).args(flags);
        Finished::run(restore.arg(format!("--initial-advertise-peer-urls={}", self.peer))).success();
        etcd.restart(0);
    }
}
