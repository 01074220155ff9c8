//! Backups: everything in a cluster at one revision, with its credentials. See `docs/durability.md`.

mod format;
mod restore;

use bytes::Bytes;
use coracle_api::{Reason, Result, Status};
use coracle_registry::attributes::User;
use http::HeaderMap;
use http::header::AUTHORIZATION;

pub use self::format::{BackupError, BackupReader, MAGIC};
pub use self::restore::Backup;
pub(crate) use self::restore::require_finished;
use crate::authentication::authenticate;
use crate::state::ServerState;

pub const PATH: &str = "/coracle/v1/backup";
/// Repeats the `Authorization` header. `kubectl proxy` adds that one to any local program's request, and never this one.
pub const AUTHORIZATION_HEADER: &str = "coracle-backup-authorization";

/// The file, in chunks that are made as they are taken. No role can grant this, since the file lets its reader be anyone.
pub(crate) fn take(
    state: &ServerState,
    user: &User,
    headers: &HeaderMap,
) -> Result<impl Iterator<Item = Bytes> + Send + use<>> {
    if !user.is_privileged() {
        let why = format!("forbidden: User {:?} cannot take a backup: only members of system:masters may", user.name);
        return Err(Status::new(Reason::Forbidden, why));
    }
    let repeated = HeaderMap::from_iter(headers.get(AUTHORIZATION_HEADER).map(|value| (AUTHORIZATION, value.clone())));
    if !authenticate(&state.registry, None, &repeated).is_ok_and(|holder| holder.is_privileged()) {
        let why =
            format!("forbidden: use `coracle backup`, or repeat the Authorization header as {AUTHORIZATION_HEADER}");
        return Err(Status::new(Reason::Forbidden, why));
    }
    let credentials = state.credentials.to_bytes().map_err(Status::internal)?;
    let mut contents = state.registry.reader().dump();
    // These name processes, which will be others by the time of a restore.
    contents.objects.retain(|(collection, _)| &**collection != crate::fence::COLLECTION);
    tracing::info!(user = user.name, revision = %contents.revision, objects = contents.objects.len(), "sending a backup");
    Ok(format::write(&credentials, contents))
}
