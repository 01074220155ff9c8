//! Writes a pod's volumes. As with the kubelet's atomic writer, all of a volume's files change at once through the
//! `..data` link, which programs watch.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

const DATA_LINK: &str = "..data";
const SET_GROUP_ID: u32 = 0o2000;
/// The limit for a file that the agent reads from a volume.
const MAX_READ_BYTES: u64 = 1 << 20;

/// The files of a volume, by their relative paths.
pub type Contents = BTreeMap<String, File>;

/// One file's contents and permissions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub base64: String,
    pub mode: u32,
}

/// One volume, as the agent sends it to a sandbox. Sandboxes of earlier releases read this JSON too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    /// The pod's `fsGroup`.
    pub group: Option<u32>,
    /// This is `None` for a volume that the pod's containers fill.
    pub contents: Option<Contents>,
    /// Where other volumes are mounted within this one. Docker cannot make those folders in a read-only volume.
    #[serde(default)]
    pub mount_points: Vec<String>,
}

/// Returns whether the path is relative and has no `..`.
fn is_relative_without_parent(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn first_component(path: &str) -> Option<&str> {
    path.split('/').find(|part| !["", "."].contains(part))
}

/// Returns whether a pod may name this path. Names that begin with two dots are reserved for the versions of the files.
fn is_allowed_path(path: &str) -> bool {
    is_relative_without_parent(path) && first_component(path).is_some_and(|name| !name.starts_with(".."))
}

impl Volume {
    /// Writes a new version of the files into `folder`, switches to it, and removes the old one.
    pub fn write(&self, folder: &Path) -> anyhow::Result<()> {
        let mode = if self.contents.is_some() { 0o755 } else { 0o777 };
        self.set_group_and_mode(folder, mode | self.group.map_or(0, |_| SET_GROUP_ID))?;
        let Some(contents) = &self.contents else { return Ok(()) };
        for path in &self.mount_points {
            ensure!(is_allowed_path(path), "bad mount point {path:?}");
            fs::create_dir_all(folder.join(path))?;
        }

        let version = format!("..{:016x}", fastrand::u64(..));
        fs::create_dir(folder.join(&version))?;
        for (path, file) in contents {
            ensure!(is_allowed_path(path), "bad path {path:?}");
            let path = folder.join(&version).join(path);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, BASE64_STANDARD.decode(&file.base64)?)?;
            self.set_group_and_mode(&path, file.mode & 0o777 | self.group.map_or(0, |_| 0o440))?;
        }
        let link = folder.join(format!("{version}.link"));
        symlink(&version, &link)?;
        fs::rename(link, folder.join(DATA_LINK))?;

        let top_level_names: Vec<&str> = contents.keys().filter_map(|path| first_component(path)).collect();
        for name in top_level_names.iter().filter(|name| folder.join(name).symlink_metadata().is_err()) {
            symlink(Path::new(DATA_LINK).join(name), folder.join(name))?;
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let kept = [DATA_LINK, &version];
            let name = entry.file_name().to_string_lossy().into_owned();
            // Any other folder is a mount point, for a volume within this one.
            let is_managed = name.starts_with("..") || entry.file_type()?.is_symlink();
            if is_managed && !kept.contains(&name.as_str()) && !top_level_names.contains(&name.as_str()) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    /// Gives a path the pod's `fsGroup` and this mode.
    fn set_group_and_mode(&self, path: &Path, mode: u32) -> std::io::Result<()> {
        chown(path, None, self.group)?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    }
}

/// Creates the missing folders of `path`, and returns it with its links resolved. It fails if any step leaves the
/// volume.
pub fn resolve(volume: &Path, path: &str) -> anyhow::Result<PathBuf> {
    ensure!(is_relative_without_parent(path), "the sub-path {path:?} must be relative, and without \"..\"");
    let root = volume.canonicalize()?;
    let mut resolved = root.clone();
    for part in Path::new(path).components() {
        resolved.push(part);
        if resolved.symlink_metadata().is_err() {
            fs::create_dir(&resolved)?;
            fs::set_permissions(&resolved, Permissions::from_mode(root.metadata()?.mode()))?;
        }
        resolved = resolved.canonicalize()?;
        ensure!(resolved.starts_with(&root), "the sub-path {path:?} leads out of its volume");
    }
    Ok(resolved.strip_prefix(root)?.to_owned())
}

/// Like [`resolve`], for a path that must exist already.
pub fn resolve_existing(volume: &Path, path: &str) -> anyhow::Result<PathBuf> {
    let root = volume.canonicalize()?;
    let resolved = root.join(path).canonicalize().with_context(|| format!("cannot find {path:?}"))?;
    Ok(resolved
        .strip_prefix(root)
        .ok()
        .with_context(|| format!("the path {path:?} leads out of its volume"))?
        .to_owned())
}

/// Returns the text of a regular file in a volume.
pub fn read(volume: &Path, path: &str) -> anyhow::Result<String> {
    let file = volume.join(resolve_existing(volume, path)?);
    ensure!(file.is_file(), "{path:?} is not a regular file");
    let mut bytes = Vec::new();
    fs::File::open(file)?.take(MAX_READ_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_READ_BYTES, "{path:?} is larger than 1 MiB");
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns the bytes that `du` would count. Files that the pod removes meanwhile are left out.
pub fn usage(volume: &Path) -> anyhow::Result<u64> {
    let mut open_folders = vec![fs::read_dir(volume)?];
    let mut counted_inodes = HashSet::new();
    let mut bytes = 0;
    while let Some(entries) = open_folders.last_mut() {
        let Some(Ok(entry)) = entries.next() else {
            open_folders.pop();
            continue;
        };
        let Ok(metadata) = entry.metadata() else { continue };
        if metadata.is_dir() {
            open_folders.extend(fs::read_dir(entry.path()));
        } else if metadata.nlink() > 1 && !counted_inodes.insert(metadata.ino()) {
            continue;
        }
        bytes += metadata.blocks() * 512;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume_with(files: &[(&str, &str)]) -> Volume {
        let file = |text| File { base64: BASE64_STANDARD.encode(text), mode: 0o640 };
        let contents = files.iter().map(|(path, text)| ((*path).to_owned(), file(text))).collect();
        Volume { name: String::new(), group: None, contents: Some(contents), mount_points: Vec::new() }
    }

    #[test]
    fn a_second_version_takes_the_place_of_the_first() {
        let folder = tempfile::tempdir().unwrap();
        volume_with(&[("gone", "1"), ("in/kept", "1"), ("in/gone", "1")]).write(folder.path()).unwrap();
        volume_with(&[("in/kept", "2"), ("in/new", "2")]).write(folder.path()).unwrap();
        let kept = folder.path().join("in/kept");
        assert_eq!(fs::read_to_string(&kept).unwrap(), "2");
        assert_eq!(kept.metadata().unwrap().mode() & 0o777, 0o640);
        assert!(!folder.path().join("in/gone").exists());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), ["in", DATA_LINK, "the version"].len());
    }

    #[test]
    fn only_a_small_file_within_the_volume_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let outside = tempfile::NamedTempFile::new().unwrap();
        fs::write(folder.path().join("small"), "text").unwrap();
        fs::write(folder.path().join("large"), vec![b'x'; 2 << 20]).unwrap();
        symlink("small", folder.path().join("near")).unwrap();
        symlink(outside.path(), folder.path().join("far")).unwrap();
        assert_eq!(read(folder.path(), "near").unwrap(), "text");
        for path in ["far", "large", "missing", "."] {
            assert!(read(folder.path(), path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_sub_path_stays_within_its_volume() {
        let folder = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        assert_eq!(resolve(folder.path(), "a/b").unwrap(), Path::new("a/b"));
        symlink("a", folder.path().join("near")).unwrap();
        symlink(outside.path(), folder.path().join("far")).unwrap();
        assert_eq!(resolve(folder.path(), "near/b").unwrap(), Path::new("a/b"));
        for path in ["far", "far/new", "../x", "/x"] {
            assert!(resolve(folder.path(), path).is_err(), "{path}");
        }
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
