//! Writing a pod's volumes. All of a volume's files change at once, through the `..data` link that programs watch.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

const DATA: &str = "..data";
const SET_GROUP_ID: u32 = 0o2000;

/// Files by their relative paths.
pub(crate) type Contents = BTreeMap<String, File>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct File {
    pub(crate) base64: String,
    pub(crate) mode: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Volume {
    pub(crate) name: String,
    /// The pod's `fsGroup`.
    pub(crate) group: Option<u32>,
    /// `None` for a volume that the pod's containers fill.
    pub(crate) contents: Option<Contents>,
    /// Where other volumes are mounted within this one. Docker cannot make those folders in a read-only volume.
    #[serde(default)]
    pub(crate) mount_points: Vec<String>,
}

fn is_plain(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn top(path: &str) -> Option<&str> {
    path.split('/').find(|part| !["", "."].contains(part))
}

/// Names that begin with two dots are kept for the versions of a volume's files.
fn is_own_path(path: &str) -> bool {
    is_plain(path) && top(path).is_some_and(|top| !top.starts_with(".."))
}

impl Volume {
    pub(super) fn write(&self, folder: &Path) -> anyhow::Result<()> {
        let mode = if self.contents.is_some() { 0o755 } else { 0o777 };
        self.own(folder, mode | self.group.map_or(0, |_| SET_GROUP_ID))?;
        let Some(contents) = &self.contents else { return Ok(()) };
        for path in &self.mount_points {
            ensure!(is_own_path(path), "bad mount point {path:?}");
            fs::create_dir_all(folder.join(path))?;
        }

        let version = format!("..{:016x}", fastrand::u64(..));
        fs::create_dir(folder.join(&version))?;
        for (path, file) in contents {
            ensure!(is_own_path(path), "bad path {path:?}");
            let path = folder.join(&version).join(path);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, BASE64_STANDARD.decode(&file.base64)?)?;
            self.own(&path, file.mode & 0o777 | self.group.map_or(0, |_| 0o440))?;
        }
        let link = folder.join(format!("{version}.link"));
        symlink(&version, &link)?;
        fs::rename(link, folder.join(DATA))?;

        let tops: Vec<&str> = contents.keys().filter_map(|path| top(path)).collect();
        for top in tops.iter().filter(|top| folder.join(top).symlink_metadata().is_err()) {
            symlink(Path::new(DATA).join(top), folder.join(top))?;
        }
        for entry in fs::read_dir(folder)? {
            let (entry, kept) = (entry?, [DATA, &version]);
            let name = entry.file_name().to_string_lossy().into_owned();
            // Any other folder is a mount point, for a volume within this one.
            let is_ours = name.starts_with("..") || entry.file_type()?.is_symlink();
            if is_ours && !kept.contains(&name.as_str()) && !tops.contains(&name.as_str()) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    fn own(&self, path: &Path, mode: u32) -> std::io::Result<()> {
        chown(path, None, self.group)?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    }
}

/// Makes the missing folders of `path`, and returns it without links. No step of it may leave the volume.
pub(super) fn resolve(volume: &Path, path: &str) -> anyhow::Result<PathBuf> {
    ensure!(is_plain(path), "the sub-path {path:?} must be relative, and without \"..\"");
    let root = volume.canonicalize()?;
    let mut reached = root.clone();
    for part in Path::new(path).components() {
        reached.push(part);
        if reached.symlink_metadata().is_err() {
            fs::create_dir(&reached)?;
            fs::set_permissions(&reached, Permissions::from_mode(root.metadata()?.mode()))?;
        }
        reached = reached.canonicalize()?;
        ensure!(reached.starts_with(&root), "the sub-path {path:?} leads out of its volume");
    }
    Ok(reached.strip_prefix(root)?.to_owned())
}

/// The bytes that `du` would count. Files that the pod removes meanwhile are left out.
pub(super) fn usage(volume: &Path) -> anyhow::Result<u64> {
    let mut unread = vec![fs::read_dir(volume)?];
    let mut linked = HashSet::new();
    let mut bytes = 0;
    while let Some(entries) = unread.last_mut() {
        let Some(Ok(entry)) = entries.next() else {
            unread.pop();
            continue;
        };
        let Ok(metadata) = entry.metadata() else { continue };
        if metadata.is_dir() {
            unread.extend(fs::read_dir(entry.path()));
        } else if metadata.nlink() > 1 && !linked.insert(metadata.ino()) {
            continue;
        }
        bytes += metadata.blocks() * 512;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(files: &[(&str, &str)]) -> Volume {
        let file = |text| File { base64: BASE64_STANDARD.encode(text), mode: 0o640 };
        let contents = files.iter().map(|(path, text)| ((*path).to_owned(), file(text))).collect();
        Volume { name: String::new(), group: None, contents: Some(contents), mount_points: Vec::new() }
    }

    #[test]
    fn a_second_version_takes_the_place_of_the_first() {
        let folder = tempfile::tempdir().unwrap();
        holding(&[("gone", "1"), ("in/kept", "1"), ("in/gone", "1")]).write(folder.path()).unwrap();
        holding(&[("in/kept", "2"), ("in/new", "2")]).write(folder.path()).unwrap();
        let kept = folder.path().join("in/kept");
        assert_eq!(fs::read_to_string(&kept).unwrap(), "2");
        assert_eq!(kept.metadata().unwrap().mode() & 0o777, 0o640);
        assert!(!folder.path().join("in/gone").exists());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), ["in", DATA, "the version"].len());
    }

    #[test]
    fn a_sub_path_stays_within_its_volume() {
        let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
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
