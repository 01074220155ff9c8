//! Fuzzes the files that a `fileKeyRef` names. A quoted value must be read back, and an error must not quote the file.
#![no_main]

// The parser is private, and its crate would make this target compile the agent and the gRPC client.
#[path = "../../crates/components/containers/src/env_file.rs"]
mod env_file;

const SECRET: &str = "hunter2";

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(problem) = env_file::find(text, "A") {
        assert!(problem.starts_with("line ") && !problem.contains(SECRET), "{problem}");
    }
    if !text.is_empty() && !text.contains('\'') {
        let file = format!("B='{text}'\nA='{text}'");
        assert_eq!(env_file::find(&file, "A"), Ok(Some(text.replace("\r\n", "\n"))));
    }
});
