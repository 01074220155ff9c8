//! The archive that setup-envtest and controller-runtime's `DownloadBinaryAssets` download, and their index of archives.
//!
//! Both extract only regular files, all into one folder. So `etcd` and `kube-apiserver` are scripts that run the
//! `coracle` beside them, where `coracle envtest` would make links.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::tarball::Tarball;
use crate::workspace;

const STAND_IN: &str = include_str!("envtest/stand-in.sh");
/// controller-runtime downloads the archive again at each start unless the folder has a `kubectl`.
const KUBECTL: &str = include_str!("envtest/kubectl.sh");

/// Writes one platform's archive for each version of Kubernetes, by which a suite asks for it.
pub(super) fn write_archives(program: &Path, platform: &str, dist: &Path) -> Result<()> {
    let program = fs::read(program)?;
    let releases = fs::read_to_string(workspace::root().join("crates/model/api/releases.txt"))?;
    for version in releases.lines() {
        let path = dist.join(format!("envtest-{version}-{platform}.tar.gz"));
        let mut tarball = Tarball::create(&path, "controller-tools/envtest")?;
        // These two are first, because the folder counts as complete once it has the other three files.
        tarball.add_program("coracle", &program)?;
        tarball.add_file("kubernetes-version", version.as_bytes())?;
        for name in ["etcd", "kube-apiserver"] {
            tarball.add_program(name, STAND_IN.replace("NAME", name).as_bytes())?;
        }
        tarball.add_program("kubectl", KUBECTL.as_bytes())?;
        tarball.finish()?;
    }
    Ok(())
}

/// The contents of `envtest-releases.yaml`: for each version of Kubernetes, the lines about its archives.
#[derive(Default)]
pub(super) struct Releases(BTreeMap<String, String>);

impl Releases {
    /// Returns the version in the name of an envtest archive, or `None` for any other file.
    pub(super) fn version_of(file: &str) -> Option<&str> {
        Some(file.strip_prefix("envtest-")?.strip_suffix(".tar.gz")?.split_once('-')?.0)
    }

    pub(super) fn add(&mut self, version: &str, file: &str, sha512: &str, url: &str) {
        let lines = self.0.entry(version.to_owned()).or_default();
        *lines += &format!("    {file}:\n      hash: {sha512}\n      selfLink: {url}\n");
    }

    pub(super) fn to_yaml(&self) -> String {
        let releases = Vec::from_iter(self.0.iter().map(|(version, lines)| format!("  {version}:\n{lines}")));
        format!("releases:\n{}", releases.concat())
    }
}
