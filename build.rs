//! Compiles `proto/a2a.proto` with protox, so that no `protoc` is needed.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost_build::{Service, ServiceGenerator};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto/a2a.proto");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler
        .include_imports(true)
        .include_source_info(true)
        .open_file("a2a.proto")?;
    fs::write(
        out_dir.join("descriptors.bin"),
        compiler.encode_file_descriptor_set(),
    )?;

    prost_build::Config::new()
        .btree_map(["."])
        .enable_type_names()
        .service_generator(Box::new(EncodedResponses {
            file: out_dir.join("service.rs"),
        }))
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

/// Generates tonic's server with `Bytes` for every response, because tasks and events are stored encoded.
/// It goes to a file of its own, which keeps it out of the public `pb` module.
struct EncodedResponses {
    file: PathBuf,
}

impl ServiceGenerator for EncodedResponses {
    fn generate(&mut self, mut service: Service, _messages: &mut String) {
        for method in &mut service.methods {
            method.output_type = "::bytes::Bytes".to_owned();
        }
        let mut tonic = tonic_prost_build::configure()
            .build_client(false)
            .proto_path("crate::pb")
            .codec_path("crate::api::codec::Codec")
            .service_generator();
        let mut code = String::new();
        tonic.generate(service, &mut code);
        tonic.finalize(&mut code);
        fs::write(&self.file, code).expect("OUT_DIR is writable");
    }
}
