//! Writes more kubeconfigs for a running cluster, such as one for each user of a test.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::Kubeconfig;

/// Writes the kubeconfig to a new file in `dir` that only its owner can read, and returns the file's path.
pub fn write_kubeconfig(dir: &Path, kubeconfig: &Kubeconfig) -> anyhow::Result<PathBuf> {
    let write = || {
        let mut file = NamedTempFile::with_suffix_in(".kubeconfig", dir)?;
        file.write_all(kubeconfig.to_yaml().as_bytes())?;
        anyhow::Ok(file.keep()?.1)
    };
    write().with_context(|| format!("cannot write a kubeconfig for {:?}", kubeconfig.user))
}
