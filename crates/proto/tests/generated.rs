//! The generated code is committed, so that building needs neither protoc nor `proto/`.

use std::error::Error;
use std::fs;
use std::path::Path;

use prost::Message;

#[test]
fn generated_code_is_current() -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let fresh = tempfile::tempdir()?;
    let descriptors = protox::compile(
        [
            "coracle/v1/api.proto",
            "coracle/v1/cluster_control.proto",
            "coracle/v1/join.proto",
            "coracle/v1/node_stream.proto",
            "coracle/v1/server_control.proto",
        ],
        [root.join("../../proto")],
    )?;
    fs::write(fresh.path().join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .emit_rerun_if_changed(false)
        .codec_path("crate::codec::Codec")
        .btree_map(".")
        .out_dir(fresh.path())
        .compile_fds(descriptors)?;

    for file in fs::read_dir(&fresh)? {
        let file = file?;
        let committed = root.join("src/generated").join(file.file_name());
        if std::env::var_os("CORACLE_REGENERATE").is_some() {
            fs::copy(file.path(), &committed)?;
        }
        let current = fs::read(&committed)? == fs::read(file.path())?;
        assert!(current, "{} is stale: run CORACLE_REGENERATE=1 cargo test -p coracle-proto", committed.display());
    }
    Ok(())
}
