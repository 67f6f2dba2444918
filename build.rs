//! Compiles `proto/` without protoc, and keeps the descriptors for reflection.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors =
        protox::compile(["stowage/v1/storage.proto", "stowage/v1/catalog.proto", "stowage/v1/admin.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("stowage.binpb"), descriptors.encode_to_vec())?;

    let mut config = prost_build::Config::new();
    // These hold shared bytes, so that an answer is not copied on its way out. See grpc/wire.
    config.extern_path(".stowage.v1.Document", "crate::grpc::wire::Document");
    tonic_prost_build::configure().compile_fds_with_config(descriptors, config)?;
    Ok(())
}
