//! Sets the permissions in a PersistentVolume for a pod that is about to use it.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

/// The mode that Docker gives the folder of a new volume.
const NEW_VOLUME_MODE: u32 = 0o755;
/// What the kubelet adds to the mode of a file, and of a folder, for `fsGroup`.
const FILE_BITS: u32 = 0o660;
const FOLDER_BITS: u32 = 0o2770;

/// Opens a new volume to every user, as kind's provisioner does. Then it gives everything to `group`. With
/// `on_root_mismatch`, it does that only if the top folder does not belong to the group yet.
pub(super) fn prepare(volume: &Path, group: Option<u32>, on_root_mismatch: bool) -> io::Result<()> {
    let root = volume.metadata()?;
    if root.mode() & 0o7777 == NEW_VOLUME_MODE && fs::read_dir(volume)?.next().is_none() {
        fs::set_permissions(volume, Permissions::from_mode(0o777))?;
    }
    let is_prepared =
        |group: &u32| on_root_mismatch && root.gid() == *group && root.mode() & FOLDER_BITS == FOLDER_BITS;
    let Some(group) = group.filter(|group| !is_prepared(group)) else { return Ok(()) };
    let mut paths = vec![volume.to_owned()];
    while let Some(path) = paths.pop() {
        let changed = path.symlink_metadata().and_then(|metadata| {
            if metadata.is_dir() {
                paths.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
            }
            give_to_group(&path, &metadata, group)
        });
        // Another pod may be using the volume, and removing files.
        changed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

fn give_to_group(path: &Path, metadata: &Metadata, group: u32) -> io::Result<()> {
    lchown(path, None, Some(group))?;
    // A link has no mode of its own, and setting one would change the link's target.
    if metadata.is_symlink() {
        return Ok(());
    }
    let bits = if metadata.is_dir() { FOLDER_BITS } else { FILE_BITS };
    fs::set_permissions(path, Permissions::from_mode(metadata.mode() | bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_keeps_its_modes_unless_it_is_new_or_the_pod_has_a_group() {
        let folder = tempfile::tempdir().unwrap();
        let volume = folder.path();
        let file = volume.join("file");
        let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        let modes = || [volume, &file].map(|path| path.metadata().unwrap().mode() & 0o7777);
        let group = Some(volume.metadata().unwrap().gid());
        set_mode(volume, NEW_VOLUME_MODE);
        prepare(volume, None, false).unwrap();
        fs::write(&file, "").unwrap();
        set_mode(&file, 0o600);
        assert_eq!(modes(), [0o777, 0o600]);

        set_mode(volume, 0o700);
        prepare(volume, None, false).unwrap();
        assert_eq!(modes(), [0o700, 0o600]);
        prepare(volume, group, true).unwrap();
        assert_eq!(modes(), [0o2770, 0o660]);
        set_mode(&file, 0o600);
        prepare(volume, group, true).unwrap();
        assert_eq!(modes(), [0o2770, 0o600]);
    }
}
