//! Writes the files that describe a whole release: `envtest-releases.yaml`, `install.sh` and `SHA256SUMS`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ring::digest::{Algorithm, SHA256, SHA512, digest};

use super::envtest::Releases;
use super::files_in;
use crate::workspace;

const URL_VARIABLE: &str = "CORACLE_DOWNLOAD_URL";
/// Where `python3 -m http.server` serves a folder. It lets a release be tried before it is published.
const DEFAULT_URL: &str = "http://127.0.0.1:8000";
/// The line of the install script that gets the address.
const URL_LINE: &str = "\nrelease_url=''\n";
const CHECKSUMS: &str = "SHA256SUMS";

/// The address of the folder from which users will download the release's files.
pub(super) struct DownloadUrl(String);

impl DownloadUrl {
    pub(super) fn from_env() -> Result<Self> {
        let given = std::env::var_os(URL_VARIABLE).filter(|url| !url.is_empty());
        Self::parse(&given.unwrap_or_else(|| DEFAULT_URL.into()).to_string_lossy())
    }

    /// The address is written into YAML and into a shell script, so it may have no character that is special in those.
    fn parse(text: &str) -> Result<Self> {
        let url = text.trim_end_matches('/');
        let is_plain = url.chars().all(|each| each.is_ascii_alphanumeric() || "%+-./:=@[]_~".contains(each));
        ensure!(
            is_plain && (url.starts_with("https://") || url.starts_with("http://")),
            "{URL_VARIABLE} is {text:?}: expected the http:// or https:// address of a folder, with no query"
        );
        Ok(Self(url.to_owned()))
    }
}

/// Describes the files that are in `dist`.
pub(super) fn write(dist: &Path, DownloadUrl(url): &DownloadUrl) -> Result<()> {
    let mut releases = Releases::default();
    for file in files_in(dist)? {
        let name = file_name(&file)?;
        if let Some(version) = Releases::version_of(name) {
            releases.add(version, name, &checksum(&SHA512, &file)?, &format!("{url}/{name}"));
        }
    }
    fs::write(dist.join("envtest-releases.yaml"), releases.to_yaml())?;

    let script = fs::read_to_string(workspace::root().join("install.sh")).context("cannot read install.sh")?;
    ensure!(script.contains(URL_LINE), "install.sh has no line {}", URL_LINE.trim());
    let installer = dist.join("install.sh");
    fs::write(&installer, script.replacen(URL_LINE, &format!("\nrelease_url='{url}'\n"), 1))?;
    fs::set_permissions(&installer, Permissions::from_mode(0o755))?;

    let mut lines = String::new();
    for file in files_in(dist)?.iter().filter(|file| !file.ends_with(CHECKSUMS)) {
        lines += &format!("{}  {}\n", checksum(&SHA256, file)?, file_name(file)?);
    }
    Ok(fs::write(dist.join(CHECKSUMS), lines)?)
}

fn file_name(file: &Path) -> Result<&str> {
    file.file_name().and_then(|name| name.to_str()).with_context(|| format!("{file:?} is not named in UTF-8"))
}

fn checksum(algorithm: &'static Algorithm, file: &Path) -> Result<String> {
    let contents = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(digest(algorithm, &contents).as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_would_not_stay_text_is_refused() {
        assert_eq!(DownloadUrl::parse("https://example.com/a/v1/").unwrap().0, "https://example.com/a/v1");
        for text in ["example.com", "https://", "https://a/'; id '", "https://a/ #b", "https://a/\nb", "https://a/?b"] {
            assert!(DownloadUrl::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_archives_of_several_systems_share_one_release() {
        let dist = tempfile::tempdir().unwrap();
        let archives = ["envtest-v1.34.3-darwin-arm64.tar.gz", "envtest-v1.34.3-linux-amd64.tar.gz"];
        for name in archives.into_iter().chain(["coracle-0.1.0-linux-amd64.tar.gz", CHECKSUMS]) {
            fs::write(dist.path().join(name), "").unwrap();
        }
        write(dist.path(), &DownloadUrl::parse("https://example.com").unwrap()).unwrap();

        let read = |name| fs::read_to_string(dist.path().join(name)).unwrap();
        let index = read("envtest-releases.yaml");
        let keys = Vec::from_iter(index.lines().filter_map(|line| line.trim().strip_suffix(':')));
        assert_eq!(keys, ["releases", "v1.34.3", archives[0], archives[1]]);
        assert_eq!(read(CHECKSUMS).lines().count(), 5);
    }
}
