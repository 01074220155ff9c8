//! Renders a kustomization with kubectl. Its files, applied one by one, would lack its names, labels and patches.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Returns the folder to render, if `path` is a kustomization or a folder that has one.
pub(super) fn folder(path: &Path) -> Option<&Path> {
    if path.is_file() && FILE_NAMES.iter().any(|name| path.ends_with(name)) {
        return path.parent();
    }
    FILE_NAMES.iter().any(|name| path.join(name).is_file()).then_some(path)
}

/// Returns the objects as YAML.
pub(super) fn render(folder: &Path) -> anyhow::Result<Vec<u8>> {
    // kustomize would take a relative path such as `github.com/a/b` for an address, and `-a` for a flag.
    let absolute = std::path::absolute(Path::new(".").join(folder))?;
    let name = absolute.display();
    let output = match Command::new("kubectl").arg("kustomize").arg(&absolute).stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(
                "{name} has a kustomization, and kubectl is not on PATH to render it: install kubectl, or name the files"
            )
        }
        output => output.context("cannot run kubectl")?,
    };
    let cause = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "kubectl cannot render {name}: {}", cause.trim().trim_start_matches("error: "));
    Ok(output.stdout)
}
