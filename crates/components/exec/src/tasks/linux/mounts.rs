//! Puts a container's volumes into its view of the host's files, without writing to the host.
//!
//! A mount needs a mount point. If the host has none, the nearest folder that it does have is shadowed: a tmpfs takes its
//! place, and each of its entries is bound into that. The mount point is then made in the tmpfs.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change, mount_move,
    mount_remount, unmount,
};

use crate::protocol::{Filesystem, Mount};

/// The folders that stay writable under `readOnlyRootFilesystem`, besides volumes.
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Changes the current mount namespace, which must be the container's own.
pub(super) fn set_up(filesystem: &Filesystem, working_dir: &Path) -> Result<()> {
    // The kernel refuses this where parts of the host's /proc are hidden, as in Docker. The host's then stays.
    let _ = mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None);
    let mut mounts = Vec::from_iter(&filesystem.mounts);
    mounts.sort_by_key(|mount| mount.target.components().count());
    let mut private = PrivateFolders { staging: &filesystem.staging, shadows: Vec::new(), volumes: Vec::new() };

    // All shadows come first. A volume may cover the staging folder and the other volumes' sources.
    let is_in_volume = |path: &Path| mounts.iter().any(|outer| path != outer.target && path.starts_with(&outer.target));
    let needed =
        mounts.iter().map(|mount| (mount.target.as_path(), mount.source.is_dir())).chain([(working_dir, true)]);
    for (path, is_dir) in needed.filter(|(path, _)| !is_in_volume(path)) {
        private.create(path, is_dir)?;
    }
    let sources = mounts.iter().map(|mount| Source::open(&mount.source)).collect::<Result<Vec<_>>>()?;
    let kept = kept_entries(filesystem);

    for (mount, source) in mounts.iter().zip(sources) {
        private.bind(&source, &mount.target)?;
        private.volumes.push(mount.target.canonicalize()?);
    }
    // A mount point inside a kept entry would be on the host, so an entry that holds one is left out.
    for (path, source) in kept.iter().filter(|(path, _)| mounts.iter().all(|mount| !mount.target.starts_with(path))) {
        private.bind(source, path)?;
    }
    if !working_dir.is_dir() && kept.iter().all(|(path, _)| !working_dir.starts_with(path)) {
        private.create(working_dir, true)?;
    }
    for Mount { target, .. } in mounts.iter().filter(|mount| mount.is_read_only) {
        make_read_only(target).with_context(|| format!("cannot make {} read-only", target.display()))?;
    }
    if filesystem.is_read_only {
        make_host_read_only(&private.volumes)?;
    }
    Ok(())
}

/// Returns the entries of the host that a writable volume would hide from the command, such as its folder under `/tmp`.
fn kept_entries(filesystem: &Filesystem) -> Vec<(PathBuf, Source)> {
    let writable = filesystem.mounts.iter().filter(|mount| !mount.is_read_only);
    let entry_below = |folder: &Path, path: &Path| Some(folder.join(path.strip_prefix(folder).ok()?.iter().next()?));
    let entries = writable.flat_map(|mount| filesystem.kept.iter().filter_map(|path| entry_below(&mount.target, path)));
    let entries = std::collections::BTreeSet::from_iter(entries);
    entries.into_iter().filter_map(|path| Source::open(&path).ok().map(|source| (path, source))).collect()
}

/// A file or a folder to mount. It is held open, so that a mount which covers its path does not matter.
struct Source {
    descriptor: OwnedFd,
    is_dir: bool,
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        let descriptor = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Ok(Self {
            descriptor: descriptor.with_context(|| format!("cannot open {}", path.display()))?,
            is_dir: path.is_dir(),
        })
    }
}

/// The folders in which a new entry does not reach the host.
struct PrivateFolders<'a> {
    staging: &'a Path,
    /// The device number of each shadow's tmpfs.
    shadows: Vec<u64>,
    /// Where volumes have been mounted so far, without links.
    volumes: Vec<PathBuf>,
}

impl PrivateFolders<'_> {
    fn bind(&mut self, source: &Source, target: &Path) -> Result<()> {
        self.create(target, source.is_dir)?;
        mount_bind_recursive(format!("/proc/self/fd/{}", source.descriptor.as_raw_fd()), target)
            .with_context(|| format!("cannot mount at {}", target.display()))
    }

    /// Makes sure that there is a folder, or a file, at this path.
    fn create(&mut self, path: &Path, is_dir: bool) -> Result<()> {
        if path.metadata().is_ok_and(|found| found.is_dir() == is_dir) {
            return Ok(());
        }
        self.create_missing(path, is_dir).with_context(|| format!("cannot make the mount point {}", path.display()))
    }

    fn create_missing(&mut self, path: &Path, is_dir: bool) -> Result<()> {
        let nearest = path.ancestors().skip(1).find(|ancestor| ancestor.is_dir()).context("it is not absolute")?;
        let rest = path.strip_prefix(nearest)?;
        let folder = nearest.canonicalize()?;
        if !self.volumes.iter().any(|volume| folder.starts_with(volume)) {
            if !self.shadows.contains(&folder.metadata()?.dev()) {
                self.shadow(&folder)?;
            }
            // The host may have a broken link there, or a file in place of a folder. This removes only the shadow's copy.
            let in_the_way = folder.join(rest.iter().next().unwrap_or_default());
            let _ = unmount(&in_the_way, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
            let _ = fs::remove_file(&in_the_way).or_else(|_| fs::remove_dir(&in_the_way));
        }
        let path = folder.join(rest);
        if is_dir {
            return Ok(fs::create_dir_all(path)?);
        }
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(File::create_new(path).map(drop)?)
    }

    /// Replaces a folder by a tmpfs with the same entries.
    fn shadow(&mut self, folder: &Path) -> Result<()> {
        let staging = self.staging;
        mount("tmpfs", staging, "tmpfs", MountFlags::empty(), None).context("cannot mount a tmpfs")?;
        // The staging folder may lie below `folder`, and must not be bound into itself.
        mount_change(staging, MountPropagationFlags::UNBINDABLE)?;
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            // An entry may vanish meanwhile, or be closed to this user. The container then lacks it.
            let _ = copy_entry(&entry, &staging.join(entry.file_name()));
        }
        mount_change(staging, MountPropagationFlags::PRIVATE)?;
        self.shadows.push(staging.metadata()?.dev());
        if folder != Path::new("/") {
            return Ok(mount_move(staging, folder)?);
        }
        // A mount on the root would not be seen by a process that is already there.
        std::env::set_current_dir(staging)?;
        rustix::process::pivot_root(".", ".").context("cannot change the root")?;
        unmount(".", UnmountFlags::DETACH)?;
        Ok(std::env::set_current_dir("/")?)
    }
}

fn copy_entry(entry: &fs::DirEntry, copy: &Path) -> std::io::Result<()> {
    let kind = entry.file_type()?;
    if kind.is_symlink() {
        return symlink(fs::read_link(entry.path())?, copy);
    }
    if kind.is_dir() { fs::create_dir(copy) } else { File::create_new(copy).map(drop) }?;
    Ok(mount_bind_recursive(entry.path(), copy)?)
}

fn make_read_only(mount_point: &Path) -> rustix::io::Result<()> {
    // The kernel refuses a change that would drop one of the host's restrictions.
    let current = rustix::fs::statvfs(mount_point)?.f_flag;
    let restrictions = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let kept = MountFlags::from_iter(
        restrictions.into_iter().filter(|(flag, _)| current.contains(*flag)).map(|(_, flag)| flag),
    );
    mount_remount(mount_point, MountFlags::BIND | MountFlags::RDONLY | kept, "")
}

/// Makes every mount read-only, except volumes and the kernel's folders.
fn make_host_read_only(volumes: &[PathBuf]) -> Result<()> {
    let table = fs::read("/proc/self/mountinfo")?;
    for line in String::from_utf8_lossy(&table).lines() {
        let path = PathBuf::from(line.split(' ').nth(4).unwrap_or_default().replace("\\040", " "));
        let mut exempt = volumes.iter().map(PathBuf::as_path).chain(KERNEL_FOLDERS.map(Path::new));
        if !exempt.any(|folder| path.starts_with(folder)) {
            // A mount that another one covers, or that this user cannot reach, needs no change.
            let _ = make_read_only(&path);
        }
    }
    Ok(())
}
