//! The part of tonic-prost-build's interface that stowage and etcd-client use, without protoc.
//!
//! It cannot depend on the crate that it replaces: Cargo would then leave the patch unused.

use std::io;
use std::path::Path;

use proc_macro2::TokenStream;
use prost_build::Config;
use prost_types::FileDescriptorSet;
use quote::quote;
use tonic_build::CodeGenBuilder;

pub fn configure() -> Builder {
    Builder { server: true }
}

pub struct Builder {
    server: bool,
}

impl Builder {
    pub fn build_server(self, server: bool) -> Self {
        Self { server }
    }

    pub fn compile_protos<P: AsRef<Path>>(self, protos: &[P], includes: &[P]) -> io::Result<()> {
        let descriptors = protox::compile(protos, includes).map_err(io::Error::other)?;
        self.compile_fds_with_config(descriptors, Config::new())
    }

    pub fn compile_fds_with_config(self, descriptors: FileDescriptorSet, mut config: Config) -> io::Result<()> {
        config.service_generator(Box::new(self)).compile_fds(descriptors)
    }
}

impl prost_build::ServiceGenerator for Builder {
    fn generate(&mut self, service: prost_build::Service, output: &mut String) {
        let methods = service.methods.iter().cloned().map(Method).collect();
        let service = Service { service, methods };
        let generator = CodeGenBuilder::new();
        output.push_str(&generator.generate_client(&service, "super").to_string());
        if self.server {
            output.push_str(&generator.generate_server(&service, "super").to_string());
        }
    }
}

struct Service {
    service: prost_build::Service,
    methods: Vec<Method>,
}

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.service.name
    }

    fn package(&self) -> &str {
        &self.service.package
    }

    fn identifier(&self) -> &str {
        &self.service.proto_name
    }

    fn methods(&self) -> &[Method] {
        &self.methods
    }

    fn comment(&self) -> &[String] {
        &self.service.comments.leading
    }
}

struct Method(prost_build::Method);

impl tonic_build::Method for Method {
    type Comment = String;

    fn name(&self) -> &str {
        &self.0.name
    }

    fn identifier(&self) -> &str {
        &self.0.proto_name
    }

    fn codec_path(&self) -> &str {
        "tonic_prost::ProstCodec"
    }

    fn client_streaming(&self) -> bool {
        self.0.client_streaming
    }

    fn server_streaming(&self) -> bool {
        self.0.server_streaming
    }

    fn comment(&self) -> &[String] {
        &self.0.comments.leading
    }

    fn request_response_name(&self, _: &str, _: bool) -> (TokenStream, TokenStream) {
        (type_path(&self.0.input_type), type_path(&self.0.output_type))
    }
}

fn type_path(name: &str) -> TokenStream {
    let path: TokenStream = name.parse().expect("prost-build gives valid type paths");
    if name.starts_with("crate::") || name.starts_with("::") { path } else { quote!(super::#path) }
}
