//! The file that a container writes its termination message to.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::pod_spec::{Container, PodSpec, clean_path};

const MAX_BYTES: u64 = 4096;
/// The kubelet's limits on how much of the log `FallbackToLogsOnError` takes.
pub const FALLBACK_LINES: u64 = 80;
pub const FALLBACK_BYTES: usize = 2048;
/// The limit on all messages of a pod, which its containers share equally.
const MAX_POD_BYTES: usize = 12 << 10;

/// Creates an empty file. Any user may write to it, because the image can choose the container's user.
pub fn create(path: &Path) -> io::Result<()> {
    File::create(path)?.set_permissions(Permissions::from_mode(0o666))
}

/// Returns the end of the file, and nothing if there is no file.
pub fn read(path: &Path) -> io::Result<String> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
        file => file?,
    };
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns whether the end of the log takes the place of this message.
pub fn falls_back_to_logs(spec: &Container, message: &str, exit_code: i32) -> bool {
    message.is_empty() && exit_code != 0 && spec.termination_message_policy == "FallbackToLogsOnError"
}

/// Cuts a message to one container's share of the pod's limit.
pub fn truncate(mut message: String, pod_spec: &PodSpec) -> String {
    message.truncate(message.floor_char_boundary(MAX_POD_BYTES / pod_spec.all_containers().count().max(1)));
    message
}

/// Returns whether the container gets a file. It does not if a volume is mounted at that path.
pub fn has_message_file(spec: &Container) -> bool {
    let path = clean_path(&spec.termination_message_path);
    path != "/" && spec.volume_mounts.iter().all(|mount| mount.target() != path)
}
