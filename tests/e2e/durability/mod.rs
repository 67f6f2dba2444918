//! What happens to the only copy: backups, crashes, a full disk and a restored etcd. See docs/durability.md.

mod backup;
mod crashes;
mod disk;
mod restored_etcd;
mod space;

use std::path::{Path, PathBuf};
use std::process::Command;

use api::admin_client::AdminClient;
use tonic::Status;

use crate::support::*;

/// How often to repeat something: `short`, unless the variable says otherwise.
fn rounds(variable: &str, short: usize) -> usize {
    std::env::var(variable).map_or(short, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

fn data_file(server: &Server) -> PathBuf {
    server.setup().data_dir().join("main.redb")
}

fn number(version: &str) -> u64 {
    version.parse().unwrap()
}

fn stowage(words: &[&str], file: &Path) -> Finished {
    Finished::run(Command::new(env!("CARGO_BIN_EXE_stowage")).args(words).arg(file))
}

/// Creates gadgets of 256 KiB each.
async fn add_ballast(gadgets: &Objects, count: usize) -> Result<(), Status> {
    for index in 0..count {
        let gadget = GADGETS.object(&format!("ballast-{index}"), json!({"text": "x".repeat(250 << 10)}));
        gadgets.create(&gadget).await?;
    }
    Ok(())
}

/// Deletes those gadgets, and compacts all history.
async fn drop_ballast(gadgets: &Objects, mut admin: AdminClient<tonic::transport::Channel>) -> Result<(), Status> {
    for index in 0.. {
        match gadgets.delete(&format!("ballast-{index}")).await {
            Err(error) if error.code() == Code::NotFound => break,
            deleted => deleted?,
        };
    }
    let resource_version = gadgets.list().await?.resource_version;
    admin.compact(api::CompactRequest { resource: GADGETS.resource(), resource_version }).await.map(drop)
}
