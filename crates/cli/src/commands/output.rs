//! A subcommand's output: escaped text for a terminal, or a private file for keys and Secrets.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Prints lines, with their control characters escaped. Unlike `println!`, it does not panic on a closed pipe.
pub(super) fn print(line: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", coracle_escape::escape_lines(line))?)
}

/// Keeps the file out of `git add`, and tells the user so.
pub(super) fn hide_from_git(path: &Path) {
    if coracle_private_files::git_exclude(path) {
        eprintln!("git will ignore {path:?}, which may hold keys or Secrets; `git add --force` takes it anyway");
    }
}

/// Writes escaped text to a private file, or to standard output if there is no path or it is `-`.
pub(super) fn write_private(path: Option<&Path>, text: &str) -> anyhow::Result<()> {
    let path = path.filter(|path| path.as_os_str() != "-");
    let name = path.map_or("standard output".into(), Path::to_string_lossy);
    let written = open_private(path).and_then(|mut file| file.write_all(coracle_escape::escape_lines(text).as_bytes()));
    anyhow::Context::with_context(written, || format!("cannot write {name}"))
}

/// Opens `path` for writing, or standard output if there is no path.
///
/// A regular file is made private and hidden from git, even if the shell created it by redirection.
pub(super) fn open_private(path: Option<&Path>) -> io::Result<File> {
    let file = match path {
        Some(path) => OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?,
        None => io::stdout().as_fd().try_clone_to_owned()?.into(),
    };
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
        // A file that has been deleted has no path.
        if let Ok(path) = path_of(&file) {
            hide_from_git(&path);
        }
    }
    Ok(file)
}

#[cfg(not(target_os = "macos"))]
fn path_of(file: &File) -> io::Result<PathBuf> {
    use std::os::fd::AsRawFd;

    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string()).canonicalize()
}

#[cfg(target_os = "macos")]
fn path_of(file: &File) -> io::Result<PathBuf> {
    use std::os::unix::ffi::OsStrExt;

    Path::new(std::ffi::OsStr::from_bytes(rustix::fs::getpath(file)?.as_bytes())).canonicalize()
}
