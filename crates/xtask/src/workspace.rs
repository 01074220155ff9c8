//! Asks Cargo about the workspace's packages and their dependencies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;

/// A package of the workspace, as `cargo metadata` describes it.
#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) manifest_path: PathBuf,
    pub(crate) dependencies: Vec<Dependency>,
}

/// One line of a package's dependencies.
#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    /// `dev`, `build`, or nothing for a normal dependency.
    pub(crate) kind: Option<String>,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
}

/// The folder of the workspace's `Cargo.toml`.
pub(crate) fn root() -> PathBuf {
    // Cargo sets the variable at run time too, and then it is right even if the checkout has moved since the build.
    let own = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&own).ancestors().take(3).last().map(Path::to_owned).unwrap_or_default()
}

/// The packages under `crates/`. The examples are left out, because they are written as a user's code.
pub(crate) fn packages() -> Result<Vec<Package>> {
    let crates = root().join("crates");
    Ok(metadata()?.packages.into_iter().filter(|package| package.manifest_path.starts_with(&crates)).collect())
}

/// The folder that Cargo builds in.
pub(crate) fn target_dir() -> Result<PathBuf> {
    Ok(metadata()?.target_directory)
}

fn metadata() -> Result<Metadata> {
    Ok(serde_json::from_str(&cargo(&["metadata", "--no-deps", "--format-version=1"])?)?)
}

/// The name and version of each package that is compiled for a user of `package`. `flags` choose its features.
pub(crate) fn dependency_tree(package: &str, flags: &[&str]) -> Result<BTreeSet<(String, String)>> {
    let tree = cargo(&[&["tree", "--edges=normal,build", "--prefix=none", "--package", package], flags].concat())?;
    let name_and_version = |line: &str| {
        let mut words = line.split(' ').map(str::to_owned);
        words.next().zip(words.next())
    };
    Ok(tree.lines().filter_map(name_and_version).collect())
}

fn cargo(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(env!("CARGO"));
    command.args(arguments).arg("--locked").current_dir(root()).stderr(Stdio::inherit());
    let output = command.output().context("cannot run cargo")?;
    anyhow::ensure!(output.status.success(), "`cargo {}` failed", arguments.join(" "));
    Ok(String::from_utf8(output.stdout)?)
}
