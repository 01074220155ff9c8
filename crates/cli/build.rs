//! Writes the descriptions that `kubectl explain` shows, from the source of the `k8s-openapi` crate.
//!
//! Compiling that crate with its schemas takes minutes, and reading the same text from its files takes milliseconds.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CRATE: &str = "k8s-openapi";
/// The crate's folder for the version of Kubernetes that Coracle serves.
const TYPES: &str = "src/v1_34";
const LOCK_FILE: &str = "../../Cargo.lock";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed={LOCK_FILE}");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let mut types = Vec::new();
    if let Err(error) = find_source(&out_dir).and_then(|source| read_types(&source.join(TYPES), &mut types)) {
        // The programs work without descriptions. Naming a file that does not exist makes the next build try again.
        let error = error.to_string().replace('\n', " ");
        println!("cargo::warning=kubectl explain will show no descriptions, since {CRATE} cannot be read: {error}");
        println!("cargo::rerun-if-changed={}", out_dir.join("missing").display());
    }
    types.sort();
    Ok(fs::write(out_dir.join("descriptions.json"), format!("{{{}}}", types.join(",")))?)
}

/// Asks Cargo where the locked version of the crate is, which honours its settings for mirrors and vendored sources.
///
/// The question is about a package that depends on nothing else. For the workspace, Cargo would fetch the dependencies
/// of every test and example too.
fn find_source(out_dir: &Path) -> Result<PathBuf> {
    let lock = fs::read_to_string(LOCK_FILE)?;
    let mut entry = lock.lines().skip_while(|line| *line != format!("name = \"{CRATE}\""));
    let version = entry.nth(1).and_then(|line| line.split('"').nth(1)).ok_or("it is not in Cargo.lock")?;
    let manifest = out_dir.join("Cargo.toml");
    let package = "[workspace]\n[package]\nname = \"descriptions\"\nedition = \"2024\"\n[lib]\npath = \"unused.rs\"";
    fs::write(&manifest, format!("{package}\n[dependencies]\n{CRATE} = \"={version}\"\n"))?;
    let metadata = |flags: &[&str]| -> Result<String> {
        // Cargo takes the versions and the checksums from this copy, and drops what the package does not need.
        fs::write(out_dir.join("Cargo.lock"), &lock)?;
        let mut cargo = Command::new(env::var_os("CARGO").ok_or("CARGO is not set")?);
        cargo.args(["metadata", "--format-version=1", "--filter-platform", &env::var("HOST")?]).args(flags);
        let output = cargo.arg("--manifest-path").arg(&manifest).output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok(String::from_utf8(output.stdout)?)
    };
    let metadata = metadata(&["--offline"]).or_else(|_| metadata(&[]))?;
    let manifests = metadata.split("\"manifest_path\":").skip(1).filter_map(string_literal);
    let manifests = manifests.map(|literal| literal[1..literal.len() - 1].replace("\\\"", "\"").replace("\\\\", "\\"));
    let mut folders = manifests.filter_map(|path| Some(Path::new(&path).parent()?.to_owned()));
    Ok(folders.find(|folder| folder.join(TYPES).is_dir()).ok_or(format!("version {version} has no {TYPES}"))?)
}

/// Adds an entry of a JSON object for each type under `folder`.
fn read_types(folder: &Path, types: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            read_types(&path, types)?;
        } else {
            types.extend(read_type(&fs::read_to_string(path)?));
        }
    }
    Ok(())
}

/// Reads one generated file. Its JSON schema has the texts exactly, where its doc comments have them escaped for
/// Markdown and under Rust's names. The generator's indentation tells a type's text from a field's.
fn read_type(source: &str) -> Option<String> {
    let name = source.lines().next()?.strip_prefix("// Generated from definition ")?;
    let (_, schema) = source.split_once("fn json_schema(")?;
    let mut field = "\"\"";
    let mut texts = Vec::new();
    for line in schema.lines() {
        let code = line.trim_start();
        let indentation = line.len() - code.len();
        let text = code.strip_prefix("\"description\": ");
        let text = text.or_else(|| Some(code.split_once(".insert(\"description\".into(), ")?.1));
        match (indentation, text.and_then(string_literal)) {
            (12, Some(text)) => texts.push(format!("\"\":{text}")),
            (16, None) => field = string_literal(code).unwrap_or(field),
            (20, Some(text)) => texts.push(format!("{field}:{text}")),
            _ => {}
        }
    }
    Some(format!("\"{name}\":{{{}}}", texts.join(",")))
}

/// Returns the string literal with which `code` begins, with its quotes. The escapes that occur are JSON's too.
fn string_literal(code: &str) -> Option<&str> {
    let mut is_escaped = false;
    let end = code.strip_prefix('"')?.find(|character| {
        let is_end = character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_end
    })?;
    Some(&code[..end + 2])
}
