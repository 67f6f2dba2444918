//! Compiles etcd-client's protos into the descriptor set that `build/protoc` hands out.

use std::{env, fs};

/// The files that etcd-client's build script names.
const FILES: [&str; 5] = [
    "etcd/api/authpb/auth.proto",
    "etcd/api/etcdserverpb/rpc.proto",
    "etcd/api/mvccpb/kv.proto",
    "etcd/server/etcdserver/api/v3election/v3electionpb/v3election.proto",
    "etcd/server/etcdserver/api/v3lock/v3lockpb/v3lock.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [protos, output] = arguments.as_slice() else {
        return Err("usage: etcd-descriptors PROTO_DIRECTORY OUTPUT".into());
    };
    let mut compiler = protox::Compiler::new([protos])?;
    compiler.include_imports(true).include_source_info(false).open_files(FILES)?;
    Ok(fs::write(output, compiler.encode_file_descriptor_set())?)
}
