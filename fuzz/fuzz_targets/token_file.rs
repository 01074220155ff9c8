//! Fuzzes `--token-auth-file`. No line may give a user to the empty token, and an error must not quote a token.
#![no_main]

use coracle_registry::attributes;

#[path = "../../crates/server/registry/src/authn/token_file.rs"]
#[expect(dead_code, reason = "no file is read")]
mod token_file;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match token_file::TokenFile::parse(text) {
        Ok(file) => assert!(file.user("").is_none()),
        Err(error) => assert!(!format!("{error:#}").contains("hunter2")),
    }
});
