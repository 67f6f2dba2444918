//! Compiles `proto/` without protoc, and keeps the descriptors for reflection.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors =
        protox::compile(["stowage/v1/storage.proto", "stowage/v1/catalog.proto", "stowage/v1/admin.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("stowage.binpb"), descriptors.encode_to_vec())?;

    // tonic-health has no `List`.
    println!("cargo::rerun-if-changed=build/proto");
    let health = protox::compile(["grpc/health/v1/health.proto"], ["build/proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("health.binpb"), health.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds_with_config(health, prost_build::Config::new())?;

    let mut config = prost_build::Config::new();
    // These hold shared bytes, so that an answer is not copied on its way out. See api/objects/wire.rs.
    config.extern_path(".stowage.v1.Document", "crate::api::objects::wire::Document");
    // The layers refuse calls with it, whichever API they serve.
    config.extern_path(".stowage.v1.ApiStatus", "crate::server::errors::ApiStatus");
    tonic_prost_build::configure().compile_fds_with_config(descriptors, config)?;
    Ok(())
}
