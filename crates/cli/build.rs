//! Writes the descriptions that `kubectl explain` shows, from the source of the `k8s-openapi` crate.
//!
//! Compiling that crate with its schemas takes minutes, and reading the same text from its files takes milliseconds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

const RELEASES: &str = "../model/api/releases.txt";

/// The text of each field of a type, by the field's name. The type's own text has the empty name.
type Texts = BTreeMap<String, String>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    println!("cargo::rerun-if-changed={RELEASES}");
    let source = find_source()?;
    let mut types = BTreeMap::<String, Texts>::new();
    for minor in fs::read_to_string(RELEASES)?.lines().filter_map(|release| release.split('.').nth(1)) {
        let mut of_version = BTreeMap::new();
        let folder = source.join(format!("src/v1_{minor}"));
        read_types(&folder, &mut of_version).with_context(|| format!("k8s-openapi has no Kubernetes 1.{minor}"))?;
        // The first version that has a type gives its texts, and a later one adds them only if they differ.
        for (name, texts) in of_version {
            if *types.entry(name.clone()).or_insert_with(|| texts.clone()) != texts {
                types.insert(format!("1.{minor}/{name}"), texts);
            }
        }
    }
    ensure!(types.values().any(|texts| texts.len() > 1), "the source of k8s-openapi has a layout that is not known");
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptions.json"), serde_json::to_vec(&types)?)?)
}

/// Asks Cargo for the crate's folder. The workspace's examples depend on it, so Cargo downloads it if it has to.
fn find_source() -> Result<PathBuf> {
    let arguments = ["metadata", "--format-version=1", "--filter-platform", &env::var("TARGET")?];
    let output = Command::new(env::var("CARGO")?).args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot get the source of k8s-openapi; run `cargo fetch` before an offline build");
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let package = metadata["packages"].as_array().into_iter().flatten().find(|each| each["name"] == "k8s-openapi");
    let manifest = package.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(manifest.context("nothing in the workspace depends on k8s-openapi")?).with_file_name(""))
}

fn read_types(folder: &Path, types: &mut BTreeMap<String, Texts>) -> Result<()> {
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
fn read_type(source: &str) -> Option<(String, Texts)> {
    let name = source.lines().next()?.strip_prefix("// Generated from definition ")?;
    let mut field = String::new();
    let mut texts = Texts::new();
    for line in source.split_once("fn json_schema(")?.1.lines() {
        let description = line.split_once(r#""description": "#).or(line.split_once(r#""description".into(), "#));
        match (line.len() - line.trim_start().len(), description.and_then(|(_, rest)| leading_string(rest))) {
            (12 | 20, Some(text)) => texts.extend([(field.clone(), text)]),
            (16, None) => field = leading_string(line).unwrap_or(field),
            _ => {}
        }
    }
    Some((name.to_owned(), texts))
}

/// Parses the string literal with which `code` begins. The escapes that occur in these are JSON's too.
fn leading_string(code: &str) -> Option<String> {
    Deserializer::from_str(code).into_iter().next()?.ok()
}
