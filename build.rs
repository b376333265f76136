//! Compiles `proto/a2a.proto` and `proto/storage.proto` with protox, so that no `protoc` is needed.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost_build::{Service, ServiceGenerator};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    prost_build::Config::new()
        .extern_path(".lf.a2a.v1", "crate::pb")
        .compile_fds(parse("storage.proto")?.file_descriptor_set())?;

    let a2a = parse("a2a.proto")?;
    fs::write(
        out_dir.join("descriptors.bin"),
        a2a.encode_file_descriptor_set(),
    )?;
    let service = EncodedResponses {
        file: out_dir.join("service.rs"),
    };
    prost_build::Config::new()
        .btree_map(["."])
        .enable_type_names()
        .service_generator(Box::new(service))
        .compile_fds(a2a.file_descriptor_set())?;
    Ok(())
}

fn parse(file: &str) -> Result<protox::Compiler, protox::Error> {
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler
        .include_imports(true)
        .include_source_info(true)
        .open_file(file)?;
    Ok(compiler)
}

/// Generates tonic's server with `Bytes` for every response, because tasks and events are stored encoded.
/// Requests are boxed, or each layer of a call would copy one and keep room for it.
/// The code goes to a file of its own, which keeps it out of the public `pb` module.
struct EncodedResponses {
    file: PathBuf,
}

impl ServiceGenerator for EncodedResponses {
    fn generate(&mut self, mut service: Service, _messages: &mut String) {
        for method in &mut service.methods {
            method.input_type = format!("::std::boxed::Box<crate::pb::{}>", method.input_type);
            method.output_type = "::bytes::Bytes".to_owned();
        }
        let mut tonic = tonic_prost_build::configure()
            .build_client(false)
            .proto_path("crate::pb")
            .codec_path("crate::api::grpc::codec::Codec")
            .service_generator();
        let mut code = String::new();
        tonic.generate(service, &mut code);
        tonic.finalize(&mut code);
        fs::write(&self.file, code).expect("OUT_DIR is writable");
    }
}
