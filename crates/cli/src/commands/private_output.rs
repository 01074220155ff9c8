//! Where a command writes keys or Secrets.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Keeps the file out of `git add`, and says so.
pub(super) fn hide_from_git(path: &Path) {
    if coracle_private_files::git_exclude(path) {
        eprintln!("git will ignore {path:?}, which may hold keys or Secrets; `git add --force` takes it anyway");
    }
}

/// Opens the file for writing, or without one standard output. A plain file becomes private, even one that a shell made.
pub(super) fn open(path: Option<&Path>) -> io::Result<File> {
    let file = match path {
        Some(path) => OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?,
        None => io::stdout().as_fd().try_clone_to_owned()?.into(),
    };
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
        // A file that has been deleted has no path.
        if let Ok(path) = Path::new("/proc/self/fd").join(file.as_raw_fd().to_string()).canonicalize() {
            hide_from_git(&path);
        }
    }
    Ok(file)
}
