//! What happens to the only copy: backups, crashes, a full disk and a restored etcd. See docs/internals/testing.md.

mod backup;
mod crashes;
mod damage;
mod disk;
mod identity;
mod restored_etcd;
mod space;
mod upgrade;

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

fn stowage(words: &[&str], file: &Path) -> Finished {
    Finished::run(Command::new(env!("CARGO_BIN_EXE_stowage")).args(words).arg(file))
}

fn save(server: &Server, file: &Path) -> Finished {
    stowage(&["backup", "--server", server.address()], file)
}

fn restore(setup: &Setup, file: &Path, flags: &[&str]) -> Finished {
    let data_dir = setup.data_dir();
    setup.run(&[&["restore", file.to_str().unwrap(), "--data-dir", data_dir.to_str().unwrap()], flags].concat())
}

fn fresh() -> Setup {
    Backend::Embedded.setup("").test_kinds()
}

/// A backup to this file is refused, and leaves it as it is.
#[track_caller]
fn assert_is_kept(server: &Server, file: &Path, cause: &str) {
    let before = std::fs::read(file).unwrap();
    save(server, file).fails(cause);
    assert!(std::fs::read(file).unwrap() == before);
}

/// Flips a bit in the last byte of `text`, wherever the file has it. Returns the file's new contents.
pub fn change_a_byte(file: &Path, text: &str) -> Vec<u8> {
    let mut bytes = std::fs::read(file).unwrap();
    let places = Vec::from_iter(memchr::memmem::find_iter(&bytes, text));
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| bytes[at + text.len() - 1] ^= 1);
    std::fs::write(file, &bytes).unwrap();
    bytes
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
