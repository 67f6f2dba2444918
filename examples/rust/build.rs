//! Generates the client from the proto files. protox stands in for protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let descriptors = protox::compile(["stowage/v1/storage.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().build_server(false).compile_fds(descriptors)?)
}
