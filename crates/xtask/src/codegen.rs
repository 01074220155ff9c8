//! Generates the gRPC types from `proto/`.
//!
//! The output is committed, so that building Coracle needs neither protoc nor a protobuf compiler in Rust.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use prost::Message;

use crate::workspace;

/// The order of these files is the order of the generated items.
const PROTO_FILES: [&str; 6] = [
    "coracle/v1/api.proto",
    "coracle/v1/cluster_control.proto",
    "coracle/v1/join.proto",
    "coracle/v1/node_stream.proto",
    "coracle/v1/server_control.proto",
    "coracle/v1/signing.proto",
];

/// Replaces the committed code.
pub(crate) fn write() -> Result<()> {
    generate(&committed_dir())
}

/// Fails if [`write()`] would change the committed code.
pub(crate) fn check() -> Result<()> {
    let generated = tempfile::tempdir()?;
    generate(generated.path())?;
    for file in fs::read_dir(&generated)? {
        let file = file?;
        let committed = committed_dir().join(file.file_name());
        anyhow::ensure!(
            fs::read(&committed).ok() == Some(fs::read(file.path())?),
            "{} is out of date: run `cargo xtask codegen`",
            committed.display()
        );
    }
    Ok(())
}

fn committed_dir() -> PathBuf {
    workspace::root().join("crates/proto/src/generated")
}

fn generate(out_dir: &Path) -> Result<()> {
    let descriptors = protox::compile(PROTO_FILES, [workspace::root().join("proto")])?;
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .emit_rerun_if_changed(false)
        .codec_path("crate::codec::Codec")
        .btree_map(".")
        .out_dir(out_dir)
        .compile_fds(descriptors)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn generated_code_is_up_to_date() {
        super::check().unwrap();
    }
}
