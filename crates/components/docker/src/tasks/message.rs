//! The file that a container writes its termination message to.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const MAX_BYTES: u64 = 4096;

/// Creates an empty file. Any user may write to it, because the image can choose the container's user.
pub(super) fn create(path: &Path) -> io::Result<()> {
    File::create(path)?.set_permissions(Permissions::from_mode(0o666))
}

/// Prints the end of the file, and nothing if there is no file.
pub(super) fn print(path: &Path) -> io::Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => file?,
    };
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_BYTES)))?;
    io::copy(&mut file.take(MAX_BYTES), &mut io::stdout()).map(drop)
}
