//! Finds the kubeconfig files that a command should read.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

/// What `coracle up` writes when it is given no folder.
const OWN_FILE: &str = ".coracle/kubeconfig";

/// The files to merge, in order.
pub(crate) struct Files {
    pub(crate) paths: Vec<PathBuf>,
    /// Whether the file is `~/.kube/config`, and the user has not named it.
    is_home_default: bool,
}

impl Files {
    /// `flag` is the value of `--kubeconfig`, and `variable` is that of `KUBECONFIG`.
    pub(crate) fn find(flag: Option<&Path>, variable: Option<OsString>, home: Option<PathBuf>) -> anyhow::Result<Self> {
        let named = |paths| Ok(Self { paths, is_home_default: false });
        if let Some(path) = flag {
            return named(vec![path.to_owned()]);
        }
        if let Some(list) = variable.filter(|list| !list.is_empty()) {
            // kubectl skips the files that do not exist. If none does, reading the whole value gives the error.
            let existing = Vec::from_iter(std::env::split_paths(&list).filter(|path| path.exists()));
            return named(if existing.is_empty() { vec![list.into()] } else { existing });
        }
        if Path::new(OWN_FILE).exists() {
            return named(vec![OWN_FILE.into()]);
        }
        let path = home.map(|home| home.join(".kube/config")).filter(|path| path.exists());
        let path = path.with_context(|| {
            format!("there is no {OWN_FILE} and no ~/.kube/config: run `coracle up`, or set KUBECONFIG")
        })?;
        Ok(Self { paths: vec![path], is_home_default: true })
    }

    /// Refuses a remote server that nobody has named. The current context of `~/.kube/config` is often a cluster that
    /// people share, and a command that lacks its KUBECONFIG must not inject faults into it.
    pub(crate) fn check_implicit_server(&self, server: &str) -> anyhow::Result<()> {
        ensure!(
            !self.is_home_default || is_loopback(server),
            "its current context is {server}, which is not on this machine: choose a cluster with --context or KUBECONFIG"
        );
        Ok(())
    }
}

fn is_loopback(server: &str) -> bool {
    let address = server.trim_start_matches("https://").split('/').next().unwrap_or_default();
    let host =
        address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(address, |(host, _)| host);
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{CurrentContext, Kubeconfig};

    #[test]
    fn the_first_file_of_a_list_wins_and_paths_are_relative_to_their_own_file() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("sub")).unwrap();
        let first = "current-context: ''\nusers: null\nclusters: [{name: c, cluster: {server: first, certificate-authority: ca}}]";
        let second = "current-context: a\nclusters: [{name: c, cluster: {server: second}}]\n\
            users: [{name: u, user: {tokenFile: token}}, {name: nobody, user: null}]\n\
            contexts: [{name: a, context: {cluster: c, user: u}}, {name: b, context: {cluster: c, user: u, namespace: shop}}]";
        for (name, text) in [("empty", ""), ("first", first), ("ca", "pem"), ("sub/second", second), ("sub/token", "t")]
        {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let list = std::env::join_paths(["absent", "empty", "first", "sub/second"].map(|name| dir.path().join(name)));
        let files = Files::find(None, list.ok(), None).unwrap();
        let read = |context| CurrentContext::merge_with(&files.paths, context, Kubeconfig::from_context).unwrap();
        let Kubeconfig { server, authority, token, namespace, .. } = read(None);
        assert_eq!((&*server, &*authority, &*token, namespace), ("first", &b"pem"[..], "t", None));
        assert_eq!(read(Some("b")).namespace.as_deref(), Some("shop"));
    }

    #[test]
    fn the_file_in_the_home_folder_serves_only_for_this_machine() {
        let home = tempfile::tempdir().unwrap();
        let find = || Files::find(None, Some(OsString::new()), Some(home.path().to_owned()));
        assert!(find().is_err());
        fs::create_dir(home.path().join(".kube")).unwrap();
        fs::write(home.path().join(".kube/config"), "").unwrap();
        for server in ["https://127.0.0.1:1", "https://localhost/", "https://[::1]:1", "https://[::1]"] {
            find().unwrap().check_implicit_server(server).unwrap();
        }
        for server in ["https://192.0.2.1:1", "https://localhost.invalid", "https://localhost:1@a.invalid"] {
            assert!(find().unwrap().check_implicit_server(server).is_err(), "{server}");
        }
    }
}
